package gate

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/dispatcher/tool"
	"github.com/semel-dev/semel/internal/auth"
	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/pace"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

// opened is a tool.Call with its sensitive arguments and its tenant's credentials.
type opened struct {
	tool.Call
	tool        *catalog.Tool
	redactor    *redactor
	traceparent string
	// problem says why it cannot be sent just now, and incomplete that its arguments were erased.
	problem    string
	incomplete bool
}

// send makes the call, and takes the secrets out of its reply.
func (c *opened) send(ctx context.Context, purpose string, caller tool.Caller) tool.Reply {
	if c.tool.Counts() { // the claim's deadline has room for a preview too
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.tool.Spec.Timeout)
		defer cancel()
	}
	reply := c.traced(ctx, purpose, caller, c.Call)
	c.redactor.reply(&reply)
	return reply
}

// open prepares an intent's call. It reads nothing for a tool that keeps nothing apart.
func (g *Gate) open(ctx context.Context, t *catalog.Tool, r *record.Record, c *opened) error {
	*c = opened{Call: r.Call(t.Spec.Effect), tool: t, traceparent: r.Request.Traceparent, incomplete: r.Fingerprint != ""}
	if c.incomplete || t.Credentials != nil {
		p := &private{intent: r.Seq, tenant: c.Tenant, names: t.Credentials}
		if err := g.private.Do(ctx, p, 1); err != nil {
			return fmt.Errorf("read what a call needs: %w", err)
		}
		if p.args != nil {
			c.Args, c.incomplete = p.args, false
		}
		if stamp := g.decrypt(c, p); c.problem == "" && !r.Progress.Deadline.IsZero() && r.Progress.Target != t.Target^stamp {
			c.problem = "a credential changed as the attempt began" // the claim's record of it must be true
		}
	}
	c.redactor = newRedactor(t.Secrets(&c.Call), c.Args, r.Request.Args)
	return nil
}

// decrypt returns the digest of the credentials in the action's request, as the claim computes it.
func (g *Gate) decrypt(c *opened, p *private) (stamp int32) {
	c.Credentials = make(map[string]string, len(p.names))
	for i, name := range p.names {
		stored, set := p.credentials[name]
		value, readable := g.keys.Decrypt(auth.CredentialLabel(p.tenant, name), stored.sealed)
		if c.Credentials[name] = value; !set {
			c.problem = fmt.Sprintf("the tenant has no credential %s; set it", name)
		} else if !readable {
			c.problem = fmt.Sprintf("this process's key cannot read the credential %s; give every process the same SEMEL_KEY", name)
		}
		if i < c.tool.Signed {
			stamp ^= stored.stamp
		}
	}
	return stamp
}

// private is one call's read of what is kept apart from its intent.
type private struct {
	intent int64
	tenant string
	names  []string

	args        []byte
	credentials map[string]credential
}

type credential struct {
	sealed []byte
	stamp  int32
}

func (g *Gate) readPrivate(reads []*private) error {
	var (
		intents        []int64
		tenants, names []string
	)
	for _, p := range reads {
		intents, tenants, names = append(intents, p.intent), append(tenants, p.tenant), append(names, p.names...)
	}
	slices.Sort(names)
	args, credentials := map[int64][]byte{}, map[string]map[string]credential{}
	b := pg.Begin()
	b.Queue(`select intent, args from semel.secrets where intent = any ($1::bigint[])`, intents).Query(func(rows pgx.Rows) error {
		var (
			intent int64
			value  []byte
		)
		_, err := pgx.ForEachRow(rows, []any{&intent, &value}, func() error { args[intent] = value; return nil })
		return err
	})
	b.Queue(`select tenant, name, sealed, stamp from semel.credentials where tenant = any ($1::text[]) and name = any ($2::text[])`,
		tenants, slices.Compact(names)).Query(func(rows pgx.Rows) error {
		var (
			tenant, name string
			c            credential
		)
		_, err := pgx.ForEachRow(rows, []any{&tenant, &name, &c.sealed, &c.stamp}, func() error {
			if credentials[tenant] == nil {
				credentials[tenant] = map[string]credential{}
			}
			credentials[tenant][name] = c
			return nil
		})
		return err
	})
	err := pg.Commit(context.Background(), g.Pool, b)
	for _, p := range reads {
		p.args, p.credentials = args[p.intent], credentials[p.tenant]
	}
	return err
}

// Probe asks the tool's probe about an intent.
func (g *Gate) Probe(ctx context.Context, t *catalog.Tool, r *record.Record) (tool.Reply, error) {
	if g.Tools.Controls().Rewind() != nil {
		return tool.Reply{}, pace.ErrHeld // a lost attempt may be on its way, so finding nothing would mislead
	}
	var c opened
	if err := g.open(ctx, t, r, &c); err != nil {
		return tool.Reply{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, t.Spec.Timeout)
	defer cancel()
	c.Effect = schemas.Read
	return c.send(ctx, "probe", t.Probe), nil
}
