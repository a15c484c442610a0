package rewind

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/semel-dev/semel/internal/catalog"
	"github.com/semel-dev/semel/internal/payload"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/record"
	"github.com/semel-dev/semel/internal/rules"
	"github.com/semel-dev/semel/internal/transition"
	"github.com/semel-dev/semel/schemas"
)

// Recoverer puts in doubt the intents that a rewind touched.
type Recoverer struct {
	Pool   *pgxpool.Pool
	Tools  *catalog.Catalog
	Writer *transition.Writer
}

// Each picks the next intents after $1.
const (
	unfinishedSQL = `select seq from semel.outbox where seq > $1 order by seq limit 1000`
	// These ended without a call, in a ledger that had already lost its tail.
	endedSQL = `select distinct intent from semel.transitions
		where intent > $1 and state in ('failed', 'canceled') and at > $2 order by intent limit 1000`
)

// Recover puts in doubt what may have run, and ends the hold. After an error it is safe to repeat.
func (r Recoverer) Recover(ctx context.Context, subject string, order schemas.Recovery) (report schemas.RecoveryReport, err error) {
	if err := cmp.Or(payload.CheckText("subject", subject, schemas.MaxNameLength), payload.CheckText("reason", order.Reason, schemas.MaxReasonLength)); err != nil {
		return report, err
	}
	if report.Rewind, err = r.begin(ctx, subject, order); err != nil {
		return report, err
	}
	s := sweep{Recoverer: r, rewind: &report.Rewind, dryRun: order.DryRun, counts: map[string]schemas.RecoveredTool{}, targets: map[sender]int32{}}
	ended := report.LostAt
	if !order.BackupTime.IsZero() {
		ended = order.BackupTime
	}
	if err := s.over(ctx, unfinishedSQL); err != nil {
		return report, err
	} else if err := s.over(ctx, endedSQL, ended); err != nil {
		return report, err
	}
	report.DryRun, report.Tools = order.DryRun, []schemas.RecoveredTool{}
	var unknown, continuing int
	for _, name := range slices.Sorted(maps.Keys(s.counts)) {
		report.Tools = append(report.Tools, s.counts[name])
		unknown, continuing = unknown+s.counts[name].Unknown, continuing+s.counts[name].Continuing
	}
	if order.DryRun {
		return report, nil
	}
	resumed, err := pg.Query(ctx, r.Pool, pgx.RowTo[bool], `select semel.resume_rewound($1, $2,
		json_build_object('reason', $3::text, 'unknown', $4::int, 'continuing', $5::int))`, report.DetectedAt, subject, order.Reason, unknown, continuing)
	if err != nil {
		return report, fmt.Errorf("resume dispatch: %w", err)
	} else if !resumed[0] {
		return report, schemas.Errorf(schemas.CodeWrongState, "meanwhile someone else recovered, or more was found to be missing; look at the status again")
	}
	return report, r.Tools.Refresh(ctx)
}

// Held returns the rewind that holds dispatch, or nil.
func (r Recoverer) Held(ctx context.Context) (*schemas.Rewind, error) {
	err := r.Tools.Refresh(ctx)
	return r.Tools.Controls().Rewind(), err
}

// begin returns the rewind to recover from: the one that was detected, or the one that the operator reports.
func (r Recoverer) begin(ctx context.Context, subject string, order schemas.Recovery) (rewind schemas.Rewind, err error) {
	backup := order.BackupTime.UTC()
	if backup.After(time.Now()) {
		return rewind, schemas.Errorf(schemas.CodeInvalidRequest, "backup_time is in the future")
	} else if !backup.IsZero() && !order.DryRun {
		if err := pg.Exec(ctx, r.Pool, `select semel.hold_rewound($1, $1, $2)`, backup, subject); err != nil {
			return rewind, fmt.Errorf("hold dispatch: %w", err)
		}
	}
	switch held, err := r.Held(ctx); {
	case err != nil:
		return rewind, err
	case held != nil:
		return *held, nil
	case !backup.IsZero() && order.DryRun:
		return schemas.Rewind{DetectedAt: time.Now().UTC(), WholeUntil: backup, LostAt: backup}, nil
	}
	return rewind, schemas.Errorf(schemas.CodeWrongState, "dispatch is not held; if the database was restored and that went unnoticed, give the backup's time")
}

// Stop returns what keeps a claimed intent from being sent, if the recovery has not put it in doubt and should
// have: it was submitted as the recovery ended, or it had failed, and may have been retried once already.
func (r Recoverer) Stop(ctx context.Context, rec *record.Record) rules.Observation {
	last := &r.Tools.Controls().Recovered
	if rec.Seq > last.Through || !rules.Touches(&last.Rewind, &rec.Progress, rec.Request.RunAt, last.At) {
		return nil
	}
	_ = r.skipRevisions(ctx, &last.Rewind, []*record.Record{new(*rec)}) // the doubt matters more
	return rules.Rewound{Rewind: last.Rewind, Claim: rec.Progress.Revision, Target: rec.Progress.Target, Created: rec.Request.CreatedAt, Unsent: true}
}

const skipSQL = `
update semel.outbox set revision = revision + $3, dispatch = dispatch % 1000000000 + $3
where seq = any ($1::bigint[]) and revision = ($2::int[])[array_position($1::bigint[], seq)] returning seq`

// skipRevisions moves unfinished intents past the numbers that the lost commits used. Those are
// in the ids of events and tickets, so brokers and consumers would drop new ones as repeats.
func (r Recoverer) skipRevisions(ctx context.Context, rewind *schemas.Rewind, records []*record.Record) error {
	var (
		seqs      []int64
		revisions []int32
		// No intent keeps up a change a second, so this also passes an earlier recovery of the same backup.
		skip = 1000 + int32(min(max(rewind.DetectedAt.Sub(rewind.WholeUntil).Seconds(), 0), 1e7))
	)
	for _, rec := range records {
		seqs, revisions = append(seqs, rec.Seq), append(revisions, rec.Progress.Revision)
	}
	skipped, err := pg.Query(ctx, r.Pool, pgx.RowTo[int64], skipSQL, seqs, revisions, skip)
	for _, rec := range records {
		if slices.Contains(skipped, rec.Seq) {
			rec.Progress.Revision += skip
		}
	}
	return err
}

// sweep is one Recover.
type sweep struct {
	Recoverer
	rewind  *schemas.Rewind
	dryRun  bool
	counts  map[string]schemas.RecoveredTool
	targets map[sender]int32
}

type sender struct {
	version int32
	tenant  string
}

func (s *sweep) over(ctx context.Context, pick string, args ...any) error {
	for after := int64(0); ; {
		seqs, err := pg.Query(ctx, s.Pool, pgx.RowTo[int64], pick, append([]any{after}, args...)...)
		if err == nil && len(seqs) > 0 {
			after, err = seqs[len(seqs)-1], s.doubt(ctx, seqs)
		}
		if err != nil {
			return fmt.Errorf("put intents in doubt: %w", err)
		} else if len(seqs) < 1000 {
			return nil // the gate stops any that come later
		}
	}
}

func (s *sweep) doubt(ctx context.Context, seqs []int64) error {
	records, now, err := s.Writer.Read(ctx, `where seq = any ($1::bigint[])`, seqs)
	if err != nil {
		return err
	}
	var (
		touched []*record.Record
		doubts  []rules.Rewound
	)
	for _, rec := range records {
		if !rules.Touches(s.rewind, &rec.Progress, rec.Request.RunAt, now) {
			continue
		}
		seen, err := s.count(ctx, rec, now)
		if err == nil {
			touched, doubts = append(touched, rec), append(doubts, seen)
		} else if !errors.Is(err, rules.ErrNoChange) {
			return err
		}
	}
	if s.dryRun || touched == nil {
		return nil
	} else if err := s.skipRevisions(ctx, s.rewind, touched); err != nil {
		return err
	}
	var writes errgroup.Group
	if touched[0].Progress.State.Final() {
		writes.SetLimit(4) // each takes a connection of its own
	}
	for i, rec := range touched {
		writes.Go(func() error {
			_, err := s.Writer.Apply(ctx, rec, doubts[i], now)
			return err
		})
	}
	return writes.Wait()
}

// count adds to the report what will become of an intent, and returns the observation that does it.
func (s *sweep) count(ctx context.Context, rec *record.Record, now time.Time) (seen rules.Rewound, err error) {
	t, err := s.Tools.Tool(ctx, rec.Version)
	if err != nil {
		return seen, err
	}
	seen = rules.Rewound{Rewind: *s.rewind, Claim: rec.Progress.Revision, Created: rec.Request.CreatedAt}
	if rec.Progress.State != schemas.Running {
		seen.Claim++
	}
	if seen.Target, err = s.target(ctx, t, sender{rec.Version, rec.Request.Tenant}); err != nil {
		return seen, err
	}
	next, err := rules.Decide(&t.Spec, rec.Progress, seen, now)
	if err != nil {
		return seen, err
	}
	name := record.Bare(rec.Request.Tool)
	count := s.counts[name]
	if count.Tool = name; next.State == schemas.Unknown {
		count.Unknown++
	} else {
		count.Continuing++
	}
	s.counts[name] = count
	return seen, nil
}

// target is what a claim would record of where, and as whom, it is sent.
func (s *sweep) target(ctx context.Context, t *catalog.Tool, by sender) (int32, error) {
	if target, known := s.targets[by]; known || t.Signed == 0 {
		return cmp.Or(target, t.Target), nil
	}
	stamps, err := pg.Query(ctx, s.Pool, pgx.RowTo[int32],
		`select coalesce(bit_xor(stamp), 0) from semel.credentials where tenant = $1 and name = any ($2::text[])`, by.tenant, t.Credentials[:t.Signed])
	if err != nil {
		return 0, err
	}
	s.targets[by] = t.Target ^ stamps[0]
	return s.targets[by], nil
}
