package audit

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Verifier checks the ledger against its seals. It only reads.
type Verifier struct {
	// Trusted are the public keys whose seals count. An empty one accepts unsigned seals.
	Trusted [][]byte
	// Checkpoints must be in the chain, and so must the one that a sealer left in the directory Kept.
	Checkpoints []Checkpoint
	Kept        string
	// Now is the verifier's own time, which decides what retention may have taken.
	Now time.Time
	// Problem is told of each fault.
	Problem func(text string)
}

// Summary is what was checked. Unsealed records are too new to have a seal.
type Summary struct {
	Seals, Records, Unsealed, Problems int
	Latest                             Checkpoint
}

// Intents are compared a range at a time, so that memory does not grow with the ledger.
const rangeBits = 17

// verification is one run of a Verifier.
type verification struct {
	*Verifier
	Summary
	tx           pgx.Tx
	installation string
	// pruned says that retention has taken the first seals.
	pruned   bool
	unsealed map[key]bool
	// ranges lists, for each range of intents, the seals that name one of them.
	ranges map[int64][]int64
}

func (v *verification) problem(format string, args ...any) {
	v.Problems++
	v.Problem(fmt.Sprintf(format, args...))
}

// Verify reads the whole trail, as of one moment.
func (verifier *Verifier) Verify(ctx context.Context, pool *pgxpool.Pool) (Summary, error) {
	v := &verification{Verifier: verifier, unsealed: map[key]bool{}, ranges: map[int64][]int64{}}
	if err := pool.QueryRow(ctx, `select id from semel.installation`).Scan(&v.installation); err != nil {
		return Summary{}, err
	}
	// Before the snapshot, or a running sealer could put it ahead.
	kept, err := Kept(v.Kept, v.installation)
	if err != nil {
		return Summary{}, err
	}
	err = snapshot(ctx, pool, func(tx pgx.Tx) error {
		v.tx = tx
		if err := v.checkChain(ctx, kept); err != nil {
			return err
		}
		if err := v.survey(ctx); err != nil {
			return err
		}
		for _, index := range slices.Sorted(maps.Keys(v.ranges)) {
			if err := v.checkRange(ctx, index); err != nil {
				return err
			}
		}
		return v.checkLive(ctx)
	})
	return v.Summary, err
}

// eachSeal hashes the entries here, since the database's word is what is in question.
func eachSeal(ctx context.Context, tx pgx.Tx, each func(s *seal, entries []entry) error, where string, args ...any) error {
	const page = 50
	for after := (*int64)(nil); ; {
		type row struct {
			seal    seal
			entries []byte
		}
		found, _ := tx.Query(ctx, fmt.Sprintf(`select `+sealColumns+`, entries from semel.seals
			where %s and n >= coalesce($%d::bigint + 1, (select min(n) from semel.seals)) order by n limit %d`, where, len(args)+1, page), append(args, after)...)
		rows, err := pgx.CollectRows(found, func(from pgx.CollectableRow) (r row, err error) {
			s := &r.seal
			err = from.Scan(&s.N, &s.At, &s.Previous, &s.PriorUntil, &s.Until, &s.Signer, &s.Signature, &r.entries)
			contents := sha256.Sum256(r.entries)
			s.Contents = contents[:]
			return r, err
		})
		for i := 0; i < len(rows) && err == nil; i++ {
			after, err = &rows[i].seal.N, each(&rows[i].seal, decode(rows[i].entries))
		}
		if err != nil || len(rows) < page {
			return err
		}
	}
}

func (v *verification) checkChain(ctx context.Context, kept Checkpoint) error {
	checkpoints, strangers, first := append(slices.Clone(v.Checkpoints), kept), map[string]int{}, int64(1)
	err := eachSeal(ctx, v.tx, func(s *seal, entries []entry) error {
		switch {
		case v.Seals == 0 && s.N > 1 && s.PriorUntil.Before(v.Now.Add(clockSkew)):
			v.pruned, first = true, s.N
		case s.N != v.Latest.n+1:
			v.problem("removed: seals %d to %d", v.Latest.n+1, s.N-1)
		case !bytes.Equal(s.Previous, v.Latest.digest):
			v.problem("changed: seal %d does not follow from seal %d", s.N, s.N-1)
		}
		v.Seals, v.Latest = v.Seals+1, Checkpoint{s.N, s.digest(v.installation)}
		if len(s.Signer) > 0 && !s.signed(v.installation) {
			v.problem("changed: seal %d does not match its signature", s.N)
		} else if !slices.ContainsFunc(v.Trusted, func(k []byte) bool { return bytes.Equal(k, s.Signer) }) {
			strangers[fmt.Sprintf("%x", s.Signer)]++
		}
		for _, c := range checkpoints {
			if c.n == s.N && !bytes.Equal(c.digest, v.Latest.digest) {
				v.problem("changed: seal %d is not the one in the checkpoint", s.N)
			}
		}
		for _, e := range entries {
			if seals := v.ranges[e.intent>>rangeBits]; len(seals) == 0 || seals[len(seals)-1] != s.N {
				v.ranges[e.intent>>rangeBits] = append(seals, s.N)
			}
		}
		return nil
	}, "true")
	for _, c := range v.Checkpoints {
		if c.n < first {
			v.problem("unchecked: the checkpoint's seal %d is older than retention; use a later one", c.n)
		}
	}
	for _, c := range checkpoints {
		if c.n > v.Latest.n {
			v.problem("removed: seals %d to %d, the checkpoint's", v.Latest.n+1, c.n)
		}
	}
	for _, signer := range slices.Sorted(maps.Keys(strangers)) {
		if signer == "" {
			v.problem("unsigned: %d seals were made without a key", strangers[signer])
		} else {
			v.problem("untrusted: %d seals are signed by the key %s", strangers[signer], signer)
		}
	}
	return err
}

// survey finds the ranges that hold any record, sealed or not, and the records that await a seal.
func (v *verification) survey(ctx context.Context) error {
	for _, k := range kinds {
		t := tables[k]
		rows, _ := v.tx.Query(ctx, fmt.Sprintf(`select distinct %s >> %d from %s r`, t.intent, rangeBits, t.from))
		indexes, err := pgx.CollectRows(rows, pgx.RowTo[int64])
		if err != nil {
			return err
		}
		for _, index := range indexes {
			if v.ranges[index] == nil {
				v.ranges[index] = []int64{}
			}
		}
	}
	found, _ := v.tx.Query(ctx, queuedSQL)
	rows, err := pgx.CollectRows(found, pgx.RowToStructByPos[queued])
	for _, k := range keysOf(rows) {
		v.unsealed[k] = true
	}
	return err
}
