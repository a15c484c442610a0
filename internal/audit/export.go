package audit

import (
	"context"
	"encoding/hex"
	"io"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/payload"
)

// Selection narrows an export. A zero field selects all.
type Selection struct {
	Tenant string
	Since  time.Time
}

type recordLine struct {
	Type   string         `json:"type"`
	Seal   int64          `json:"seal,omitzero"`
	Record jsontext.Value `json:"record"`
}

type sealLine struct {
	Type       string    `json:"type"`
	Seal       int64     `json:"seal"`
	At         time.Time `json:"at"`
	Checkpoint string    `json:"checkpoint"`
	Signer     string    `json:"signer,omitempty"`
	Signature  string    `json:"signature,omitempty"`
}

// Export writes JSON Lines: each seal's records and then the seal, and last the records that have none yet.
func Export(ctx context.Context, pool *pgxpool.Pool, which Selection, to io.Writer) error {
	out := jsontext.NewEncoder(to, payload.Lenient)
	return snapshot(ctx, pool, func(tx pgx.Tx) error {
		records := func(seal int64, keys []key) error {
			return byKind(keys, func(k kind, intents, numbers []int64) error {
				line := recordLine{Type: tables[k].label, Seal: seal}
				rows, _ := tx.Query(ctx, `select to_json(x)::text from (`+tables[k].byKeys(tables[k].exported)+`) x
					where at >= $3::timestamptz and $4::text in ('', tenant)`, intents, numbers, which.Since, which.Tenant)
				_, err := pgx.ForEachRow(rows, []any{(*[]byte)(&line.Record)}, func() error { return json.MarshalEncode(out, &line) })
				return err
			})
		}
		var installation string
		if err := tx.QueryRow(ctx, `select id from semel.installation`).Scan(&installation); err != nil {
			return err
		}
		err := eachSeal(ctx, tx, func(s *seal, entries []entry) error {
			keys := make([]key, len(entries))
			for i := range entries {
				keys[i] = entries[i].key
			}
			if err := records(s.N, keys); err != nil || which.Tenant != "" {
				return err
			}
			return json.MarshalEncode(out, sealLine{
				"seal", s.N, s.At.UTC(), Checkpoint{s.N, s.digest(installation)}.String(), hex.EncodeToString(s.Signer), hex.EncodeToString(s.Signature),
			})
		}, `at >= $1::timestamptz`, which.Since)
		if err != nil {
			return err
		}
		found, _ := tx.Query(ctx, queuedSQL+`order by id`)
		rows, err := pgx.CollectRows(found, pgx.RowToStructByPos[queued])
		if err != nil {
			return err
		}
		return records(0, keysOf(rows))
	})
}
