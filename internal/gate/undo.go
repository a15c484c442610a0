package gate

import (
	"bytes"
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/schemas"
)

// Compensation returns the request that undoes a committed intent. Its key follows from
// the intent's id, so it runs once. args are the intent's own, for when they have been erased.
func (g *Gate) Compensation(ctx context.Context, id string, args []byte) (request schemas.Request, err error) {
	r, now, err := g.writer.Load(ctx, id)
	if err != nil {
		return request, err
	}
	t, err := g.Tools.Tool(ctx, r.Version)
	switch {
	case err != nil:
		return request, err
	case t.Spec.Undo == nil:
		return request, schemas.Errorf(schemas.CodeWrongState, "the tool %s names no tool under undo", record.Bare(r.Request.Tool))
	case r.Progress.State != schemas.Committed:
		return request, schemas.Errorf(schemas.CodeWrongState, "only a committed intent can be undone; this one is %s", r.Progress.State)
	}
	var c opened
	if err := g.open(ctx, t, r, &c); err != nil {
		return request, err
	}
	if args != nil {
		if c.Args, err = g.sameArgs(ctx, r, args); err != nil {
			return request, err
		}
	} else if c.incomplete && t.UndoNeedsErased(r.Progress.Expired) {
		return request, schemas.Errorf(schemas.CodeInvalidArgs, "the intent's arguments have been erased; give them again, whole, as args")
	}
	if request.Args, err = t.UndoArgs(&c.Call, r.Progress.Result.Value); err != nil {
		return request, schemas.Errorf(schemas.CodeWrongState, "the arguments of %s cannot be made (%v); submit it yourself", t.Spec.Undo.Tool, err)
	}
	if r.Fingerprint != "" && bytes.Contains(request.Args, []byte(mask)) && !bytes.Contains(c.Args, []byte(mask)) {
		return request, schemas.Errorf(schemas.CodeWrongState, "undo.args takes a masked value from the result; take it from {args} instead")
	}
	undo := g.Tools.Controls().Newest(t.Spec.Undo.Tool)
	if undo != nil && now.Sub(r.Request.CreatedAt) >= undo.Spec.Keep.Key {
		return request, schemas.Errorf(schemas.CodeWrongState, "it is older than the keep.key of %s, so an earlier undo may have been forgotten; check, and submit that tool yourself", t.Spec.Undo.Tool)
	}
	in := &r.Request
	request.Tool, request.Key, request.UndoOf = t.Spec.Undo.Tool, record.UndoKey(in.ID), in.ID
	request.Tenant, request.Workflow = in.Tenant, in.Workflow
	// A lock that was named after a masked argument is not known by its name.
	if undo != nil && undo.Spec.Lock == "" && !strings.Contains(in.Lock, mask) {
		request.Lock = in.Lock
	}
	return request, nil
}

func (g *Gate) sameArgs(ctx context.Context, r *record.Record, given []byte) ([]byte, error) {
	args, err := payload.Args(given)
	if err != nil {
		return nil, err
	}
	differ, err := pg.Query(ctx, g.Pool, pgx.RowTo[[]string], `select semel.mismatch($1, $2::text::json)`, r.Seq, string(args))
	if err == nil && differ[0] != nil {
		err = schemas.Errorf(schemas.CodeInvalidArgs, "args differ from the intent's in: %s", strings.Join(differ[0], ", "))
	}
	return args, err
}
