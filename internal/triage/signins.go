package triage

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/semel-dev/semel/internal/keyring"
	"github.com/semel-dev/semel/internal/pg"
	"github.com/semel-dev/semel/schemas"
)

// SignInLasts covers a shift.
const SignInLasts = 12 * time.Hour

const sealLabel = "sign-in"

// SignIns trades a token's secret for a ticket, which is good for the console alone, in
// every process, until it expires or is handed back.
type SignIns struct{ Pool *pgxpool.Pool }

func digest(ticket string) []byte {
	sum := sha256.Sum256([]byte(ticket))
	return sum[:]
}

// Begin returns a new ticket.
func (s SignIns) Begin(ctx context.Context, secret string) (string, error) {
	ticket := rand.Text()
	ring, err := keyring.Parse(ticket)
	if err != nil {
		return "", err
	}
	sealed, _ := ring.Encrypt(sealLabel, secret)
	if err := pg.Exec(ctx, s.Pool, `with expired as (delete from semel.sign_ins where expires_at <= now())
		insert into semel.sign_ins values ($1, $2, now() + $3::interval)`, digest(ticket), sealed, SignInLasts); err != nil {
		return "", fmt.Errorf("sign in: %w", err)
	}
	return ticket, nil
}

// Secret returns the secret that a ticket stands for.
func (s SignIns) Secret(ctx context.Context, ticket string) (string, error) {
	found, err := pg.Query(ctx, s.Pool, pgx.RowTo[[]byte], `select sealed from semel.sign_ins where hash = $1 and expires_at > now()`, digest(ticket))
	if err != nil {
		return "", fmt.Errorf("check a sign-in: %w", err)
	}
	if ring, err := keyring.Parse(ticket); err == nil && len(found) == 1 {
		if secret, ok := ring.Decrypt(sealLabel, found[0]); ok {
			return secret, nil
		}
	}
	return "", schemas.Errorf(schemas.CodeUnauthorized, "the sign-in has ended")
}

// End voids a ticket.
func (s SignIns) End(ctx context.Context, ticket string) error {
	if err := pg.Exec(ctx, s.Pool, `delete from semel.sign_ins where hash = $1`, digest(ticket)); err != nil {
		return fmt.Errorf("sign out: %w", err)
	}
	return nil
}
