package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/audit"
	"github.com/semel-dev/semel/internal/embedded"
	"github.com/semel-dev/semel/internal/keyring"
)

// WithDatabase runs use on the database that o names, or else on the data directory's,
// which it starts for the while if no server has. It changes nothing by itself.
func WithDatabase(ctx context.Context, o Options, use func(*pgxpool.Pool) error) (err error) {
	a := &App{stop: func() {}}
	defer a.Stop(ctx)
	if o.DatabaseURL == "" {
		stored, err := os.ReadFile(filepath.Join(o.DataDir, "database-url"))
		if err != nil {
			return fmt.Errorf("%s has no database (%w); name yours with --database-url, or another --data-dir", o.DataDir, errors.Unwrap(err))
		}
		if err = a.embed(ctx, &o, false); errors.Is(err, embedded.ErrInUse) {
			o.DatabaseURL = strings.TrimSpace(string(stored))
		} else if err != nil {
			return err
		}
	}
	if a.pool, err = openPool(ctx, &o); err != nil {
		return err
	}
	a.closers = append(a.closers, a.pool.Close)
	return use(a.pool)
}

// Verifier returns one that trusts o's keys, and knows of the checkpoint in its data directory.
func (o *Options) Verifier() (*audit.Verifier, error) {
	stored, _ := os.ReadFile(o.keyFile()) // without a key, every seal is reported as untrusted
	ring, err := keyring.Parse(cmp.Or(o.Key, string(stored)))
	if err != nil {
		return nil, fmt.Errorf("SEMEL_KEY: %w", err)
	}
	return &audit.Verifier{Trusted: ring.Signers(), Kept: o.checkpoints()}, nil
}
