// Package doctor names the settings that weaken Semel's promises, and their fixes.
package doctor

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/semel-dev/semel/internal/backlog"
	"github.com/semel-dev/semel/internal/keyring"
	"github.com/semel-dev/semel/internal/stream"
	"github.com/semel-dev/semel/schemas"
)

// Doctor examines the installation, and the process that it runs in.
type Doctor struct {
	Pool *pgxpool.Pool
	// Dial opens a connection to NATS. It is nil if this process knows of none.
	Dial   func() (*nats.Conn, error)
	Keys   keyring.Ring
	Listen *net.TCPAddr
	TLS    bool
}

type findings []schemas.Finding

// check adds a finding, which is fine unless bad.
func (f *findings) check(name string, bad bool, level schemas.Level, fine, trouble, fix string) {
	if bad {
		*f = append(*f, schemas.Finding{Check: name, Level: level, Message: trouble, Fix: fix})
	} else {
		*f = append(*f, schemas.Finding{Check: name, Level: schemas.LevelOK, Message: fine})
	}
}

// Examine runs every check.
func (d *Doctor) Examine(ctx context.Context) ([]schemas.Finding, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	var f findings
	if err := d.postgres(ctx, &f); err != nil {
		return nil, fmt.Errorf("examine Postgres: %w", err)
	}
	d.broker(ctx, &f)
	f.check("tls", !d.TLS && !d.Listen.IP.IsLoopback(), schemas.LevelWarning, "the API uses TLS, or listens only on loopback",
		"the API listens beyond loopback without TLS, so tokens travel in the clear unless a proxy encrypts them", "set --tls-cert and --tls-key")
	return f, nil
}

// It is not one of Semel's own transactions, which would override synchronous_commit.
const postgresSQL = `select
	current_setting('fsync')::bool, current_setting('full_page_writes')::bool, current_setting('autovacuum')::bool,
	current_setting('synchronous_commit'), current_setting('synchronous_standby_names') <> '',
	(select count(*) from pg_stat_replication r
		where not exists (select from pg_replication_slots s where s.active_pid = r.pid and s.slot_type = 'logical')),
	pg_has_role('pg_read_all_stats', 'usage'),
	array(select distinct signer from (select signer from semel.seals order by n desc limit 100) latest),
	array(select name from semel.tools t join semel.tool_versions v on v.id = t.version
		where not retired and name = semel.bare(name) and definition ->> 'effect' = 'unsafe' and definition -> 'probe' is null order by name),
	(select rewound_at is not null and recovered_at is null from semel.installation)`

func (d *Doctor) postgres(ctx context.Context, f *findings) error {
	var (
		fsync, fullPages, autovacuum, waitsForStandby, seesAll, rewound bool
		commit                                                          string
		standbys                                                        int
		signers                                                         [][]byte
		unprobed                                                        []string
	)
	err := d.Pool.QueryRow(ctx, postgresSQL).Scan(&fsync, &fullPages, &autovacuum, &commit, &waitsForStandby, &standbys, &seesAll, &signers, &unprobed, &rewound)
	if err != nil {
		return err
	}
	oldest, err := backlog.OldestTransaction(ctx, d.Pool)
	if err != nil {
		return err
	}
	f.check("rewind", rewound, schemas.LevelDanger, "the database is not known to have lost commits",
		"the database has lost commits, so intents that look unsent may have run; all dispatch is held", "semel recover --dry-run, then semel recover")
	f.check("fsync", !fsync, schemas.LevelDanger, "commits reach the disk",
		"fsync is off: a power cut loses intents, and finished ones run again", "alter system set fsync = on, and reload")
	f.check("full_page_writes", !fullPages, schemas.LevelDanger, "a torn page can be repaired",
		"full_page_writes is off: a power cut can corrupt the ledger, unless the file system never tears a page", "alter system set full_page_writes = on, and reload")
	f.check("synchronous_commit", commit == "off", schemas.LevelDanger, "a commit is acknowledged once it is durable",
		"synchronous_commit is off: Semel overrides that, but an intent enqueued in a caller's transaction can be acknowledged and then lost",
		"set synchronous_commit = on for the database, or for the roles that enqueue")
	if standbys == 0 {
		f.check("standby", true, schemas.LevelNote, "", "Postgres has no standby, so losing its disk loses the intents since the last backup",
			"add a synchronous standby; with a managed Postgres, choose its synchronous failover")
	} else {
		f.check("standby", !waitsForStandby || commit == "local" || commit == "off", schemas.LevelDanger, "commits wait for a standby",
			"the standby is asynchronous: promoting it loses commits, and finished intents run again",
			"name it in synchronous_standby_names, with synchronous_commit = on; or never promote it")
	}
	f.check("autovacuum", !autovacuum, schemas.LevelWarning, "autovacuum runs",
		"autovacuum is off: the outbox bloats, and every stage slows down", "alter system set autovacuum = on, and reload")
	f.check("transactions", oldest > 300, schemas.LevelWarning, "no transaction has been open for long",
		fmt.Sprintf("a transaction has been open for %.0f minutes, which keeps vacuum from the outbox", oldest/60),
		"find it in pg_stat_activity, and set idle_in_transaction_session_timeout")
	if !seesAll {
		f.check("statistics", true, schemas.LevelNote, "", "Semel's role cannot see how old other roles' transactions are", "grant pg_read_all_stats to it")
	}
	foreign := slices.ContainsFunc(signers, func(signer []byte) bool {
		return !slices.ContainsFunc(d.Keys.Signers(), func(own []byte) bool { return bytes.Equal(own, signer) })
	})
	f.check("key", foreign || len(d.Keys) == 0, schemas.LevelDanger, "the latest seals are signed with this process's key",
		"processes have different keys, or none: the trail will not verify, and tenants' credentials cannot be read", "give every process the same SEMEL_KEY")
	f.check("probes", len(unprobed) > 0, schemas.LevelNote, "every unsafe tool has a probe",
		fmt.Sprintf("after a lost reply, only a person can settle an intent of: %.300s", strings.Join(unprobed, ", ")), "give each a probe, or declare its effect")
	return nil
}

func (d *Doctor) broker(ctx context.Context, f *findings) {
	if d.Dial == nil {
		f.check("streams", true, schemas.LevelNote, "", "this process has no NATS, so the streams were not examined", "give it --nats-url too")
		return
	}
	conn, err := d.Dial()
	var single []string
	if err == nil {
		defer conn.Close()
		js, _ := jetstream.New(conn) // only an option can be wrong
		streams := js.ListStreams(ctx, jetstream.WithStreamListSubject("semel.>"))
		for s := range streams.Info() {
			if s.Config.Replicas < 2 || s.Config.Storage == jetstream.MemoryStorage {
				single = append(single, s.Config.Name)
			}
		}
		err = streams.Err()
	}
	if err != nil {
		f.check("streams", true, schemas.LevelWarning, "", "NATS cannot be reached, so no intent is being dispatched", "check the server, and --nats-url")
		return
	}
	level := schemas.LevelWarning
	if strings.HasPrefix(conn.ConnectedServerName(), stream.EmbeddedPrefix) {
		level = schemas.LevelNote
	}
	f.check("streams", single != nil, level, "the streams are replicated",
		strings.Join(single, ", ")+": one replica, or in memory. If that server is lost, work and results stop until they are refilled from the ledger",
		"run a NATS cluster, with --stream-replicas 3")
}
