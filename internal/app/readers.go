package app

import (
	"net/http"
	"slices"
	"time"
)

// dropNonReaders ends an answer that its client has stopped taking. The server's own
// WriteTimeout would also end a long wait, and the stream of results.
func dropNonReaders(next http.Handler, timeout time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		timed := timedWriter{w, http.NewResponseController(w), timeout}
		next.ServeHTTP(timed, r)
		timed.arm() // for what the server still has to flush
	})
}

type timedWriter struct {
	http.ResponseWriter
	control *http.ResponseController
	timeout time.Duration
}

// Setting a deadline fails only on a closed connection, where the write does too.
func (w timedWriter) arm()    { _ = w.control.SetWriteDeadline(time.Now().Add(w.timeout)) }
func (w timedWriter) disarm() { _ = w.control.SetWriteDeadline(time.Time{}) }

// Write gives each piece its own time, so that a slow reader of a large answer gets all of it.
func (w timedWriter) Write(p []byte) (total int, err error) {
	defer w.disarm()
	for piece := range slices.Chunk(p, 64<<10) {
		w.arm()
		n, err := w.ResponseWriter.Write(piece)
		if total += n; err != nil {
			return total, err
		}
	}
	return total, nil
}

func (w timedWriter) FlushError() error {
	w.arm()
	defer w.disarm()
	return w.control.Flush()
}

func (w timedWriter) Flush() { _ = w.FlushError() }

func (w timedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
