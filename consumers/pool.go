package consumers

import (
	"runtime"
	"sync"
	"weak"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"
)

// Weak keys, since an inbox is never closed, and must not keep a closed pool alive.
var (
	boundsMu sync.Mutex
	bounds   = map[weak.Pointer[pgxpool.Pool]]*semaphore.Weighted{}
)

// boundOf limits the transactions of all the inboxes on a pool. It leaves one connection
// free, or handlers that also use the pool would deadlock.
func boundOf(pool *pgxpool.Pool) *semaphore.Weighted {
	boundsMu.Lock()
	defer boundsMu.Unlock()
	key := weak.Make(pool)
	if bounds[key] == nil {
		bounds[key] = semaphore.NewWeighted(int64(max(1, pool.Config().MaxConns-1)))
		runtime.AddCleanup(pool, forgetBound, key)
	}
	return bounds[key]
}

func forgetBound(key weak.Pointer[pgxpool.Pool]) {
	boundsMu.Lock()
	defer boundsMu.Unlock()
	delete(bounds, key)
}
