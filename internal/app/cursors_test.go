package app_test

import (
	"testing"

	"github.com/semel-dev/semel/internal/results"
	. "github.com/semel-dev/semel/internal/testenv"
	"github.com/semel-dev/semel/outbox"
	"github.com/semel-dev/semel/schemas"
)

func FuzzACursorIsTakenAsWrittenOrRefused(f *testing.F) {
	pool := Pool(f, Migrated(f))
	log := Must(results.Open(f.Context(), pool))(f)
	installation := Must(log.End(f.Context()))(f).String()[:8]
	for _, rest := range []string{"-1-0-0", "-1-0--1", "-01-0-0", "-9223372036854775807-1-0", "-1-99999999999999999999-0", "zz", "", "%d"} {
		f.Add(rest)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		cursor, err := log.Resume(t.Context(), installation+rest)
		if err == nil {
			Equal(t, "the cursor", cursor.String(), installation+rest)
			Equal(t, "a place in an empty log", rest[:5], "-1-0-")
		}
		_, _, listErr := outbox.New(pool).List(t.Context(), outbox.Filter{Cursor: rest})
		for _, err := range []error{err, listErr} {
			if err != nil && schemas.CodeOf(err) != schemas.CodeInvalidRequest {
				t.Fatalf("not a refusal: %v", err)
			}
		}
	})
}
