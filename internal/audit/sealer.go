package audit

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/keyring"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/internal/tally"
	"github.com/semel-dev/semel/schemas"
)

const (
	sealSize = 5000
	// A seal stays at least as long as a key does by default.
	sealLife = 400 * 24 * time.Hour
	// While the last seal is another key's, that key's holder gets this long to make the next.
	handover = 30 * time.Second
)

// Sealer seals what has been committed. Any number may run.
type Sealer struct {
	Pool *pgxpool.Pool
	Keys keyring.Ring
	// Keep gives a tool version's retention.
	Keep func(ctx context.Context, version int32) (schemas.Keep, error)
	// Checkpoints, if set, is a directory in which the latest checkpoint is kept.
	Checkpoints string

	installation string
	last         Checkpoint
}

// draft is a seal to be, and what it was made from.
type draft struct {
	seal
	rows     []int64
	entries  []entry
	versions []int32
	sheet    tally.Sheet
}

// Pass makes one seal, if anything awaits one.
func (s *Sealer) Pass(ctx context.Context) (more bool, err error) {
	waiting, err := pg.Query(ctx, s.Pool, pgx.RowTo[bool], `select at < now() - $1::interval from semel.unsealed order by id limit 1`, handover)
	if err != nil || len(waiting) == 0 {
		return false, err
	}
	// A backlog of large payloads takes a while to read.
	reading, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	d := draft{sheet: tally.Sheet{}}
	err = snapshot(reading, s.Pool, func(tx pgx.Tx) error {
		if mine, err := s.follow(reading, tx, &d.seal, waiting[0]); err != nil || !mine {
			return err
		}
		return d.fill(reading, tx)
	})
	if err != nil || d.rows == nil {
		return false, err
	}
	return len(d.entries) >= sealSize/2, s.store(ctx, &d)
}

// follow chains next to the last seal, and reports whether this process should make it.
func (s *Sealer) follow(ctx context.Context, tx pgx.Tx, next *seal, overdue bool) (mine bool, err error) {
	if err := tx.QueryRow(ctx, `select id, now() from semel.installation`).Scan(&s.installation, &next.At); err != nil {
		return false, err
	}
	if s.last.n == 0 {
		s.last, _ = Kept(s.Checkpoints, s.installation) // verify reports a file that is damaged
	}
	rows, _ := tx.Query(ctx, `select `+sealColumns+`, sha256(entries) from semel.seals
		where n = any (array[$1, (select max(n) from semel.seals)]) order by n`, s.last.n)
	found, err := pgx.CollectRows(rows, pgx.RowToStructByPos[seal])
	if err != nil {
		return false, err
	}
	head := seal{Until: next.At.Add(sealLife)} // so that a trail that was wiped cannot pass for one that was pruned
	if next.Previous = []byte{}; len(found) > 0 {
		head = found[len(found)-1]
		next.Previous = head.digest(s.installation)
	}
	next.N, next.PriorUntil = max(head.N, s.last.n)+1, head.Until
	// Building on a trail that was cut or rewritten would hide that. This leaves a break for verify to find.
	if head.N < s.last.n || len(found) > 0 && found[0].N == s.last.n && !bytes.Equal(found[0].digest(s.installation), s.last.digest) {
		next.Previous = s.last.digest
	}

	switch signed := len(head.Signer) > 0; {
	case len(s.Keys) > 0:
		return !signed || overdue || slices.ContainsFunc(s.Keys.Signers(), func(k []byte) bool { return bytes.Equal(k, head.Signer) }), nil
	case signed && overdue:
		return false, errors.New("the trail is signed, and no reconciler with the key is running; give this one SEMEL_KEY")
	default:
		return !signed && (head.N > 0 || overdue), nil
	}
}

func (d *draft) fill(ctx context.Context, tx pgx.Tx) error {
	found, _ := tx.Query(ctx, `select id, kind, intents, numbers from (
		select *, sum(cardinality(intents)) over (order by id) - cardinality(intents) as before
		from (`+queuedSQL+`order by id limit $1) oldest) running where before < $1`, sealSize)
	rows, err := pgx.CollectRows(found, pgx.RowToStructByPos[queued])
	if err != nil {
		return err
	}
	for _, row := range rows {
		d.rows = append(d.rows, row.ID)
	}
	var (
		version         int32
		counters        pgtype.DriverBytes
		attempt, intent pgtype.Float8
	)
	keys := keysOf(rows)
	d.entries, d.versions = make([]entry, 0, len(keys)), make([]int32, 0, len(keys))
	return byKind(keys, func(k kind, intents, numbers []int64) error {
		first, last, number := runs(intents, numbers)
		return read(ctx, tx, k, func(e *entry) {
			d.entries, d.versions = append(d.entries, *e), append(d.versions, version)
			d.sheet.Add(counters, attempt, intent)
		}, []any{&version, &counters, &attempt, &intent}, tables[k].toSeal(), first, last, number)
	})
}

func (s *Sealer) store(ctx context.Context, d *draft) error {
	var (
		due  *time.Time
		life = sealLife
		keep schemas.Keep
		of   int32
		err  error
	)
	for i, version := range d.versions {
		if version == 0 {
			continue
		} else if version != of {
			if keep, err = s.Keep(ctx, version); err != nil {
				return err
			}
			if of, life = version, max(life, keep.Key); due == nil || d.At.Add(keep.Payloads).Before(*due) {
				due = new(d.At.Add(keep.Payloads))
			}
		}
		d.entries[i].keepPayloads, d.entries[i].keepKey = keep.Payloads, keep.Key
	}
	if d.Until = d.At.Add(life.Truncate(time.Millisecond)); d.Until.Before(d.PriorUntil) {
		d.Until = d.PriorUntil
	}
	entries := encode(d.entries)
	contents := sha256.Sum256(entries)
	d.Contents = contents[:]
	d.Signer, d.Signature = s.Keys.Sign(d.digest(s.installation))

	b := pg.Begin()
	b.Queue(`insert into semel.seals (`+sealColumns+`, entries, due) values ($1, $2, $3, $4, $5, $6, $7, $8, $9)`,
		d.N, d.At, d.Previous, d.PriorUntil, d.Until, d.Signer, d.Signature, entries, due)
	b.Queue(`delete from semel.unsealed where id = any ($1::bigint[])`, d.rows)
	d.sheet.Queue(b)
	if err := pg.Commit(ctx, s.Pool, b); pg.Collided(err) {
		return nil // another sealer read the same head, and was first
	} else if err != nil {
		return err
	}
	s.last = Checkpoint{d.N, d.digest(s.installation)}
	return s.keep()
}

func (s *Sealer) keep() error {
	if s.Checkpoints == "" {
		return nil
	}
	path := filepath.Join(s.Checkpoints, s.installation)
	temp := fmt.Sprintf("%s.%d", path, s.last.n)
	if err := errors.Join(os.MkdirAll(s.Checkpoints, 0o700), os.WriteFile(temp, []byte(s.last.String()+"\n"), 0o600), os.Rename(temp, path)); err != nil {
		return fmt.Errorf("keep the checkpoint: %w", err)
	}
	return nil
}

// Kept returns the checkpoint that a sealer left in dir; it is zero if there is none.
func Kept(dir, installation string) (Checkpoint, error) {
	text, err := os.ReadFile(filepath.Join(dir, installation))
	if dir == "" || errors.Is(err, os.ErrNotExist) {
		return Checkpoint{}, nil
	} else if err != nil {
		return Checkpoint{}, err
	}
	return ParseCheckpoint(string(text))
}
