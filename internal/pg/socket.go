package pg

import (
	"crypto/tls"
	"net"
	"sync/atomic"
	"time"
)

// socket is a connection to Postgres that knows how long it has been waiting.
type socket struct {
	net.Conn
	watch *watch
	// blocked counts the reads and writes under way. moved is when one last began or ended, and heard when a byte last came.
	blocked      atomic.Int32
	moved, heard atomic.Int64
}

var epoch = time.Now()

func (s *socket) step(delta int32) {
	s.moved.Store(int64(time.Since(epoch)))
	s.blocked.Add(delta)
}

func (s *socket) Read(p []byte) (int, error) {
	s.step(1)
	n, err := s.Conn.Read(p)
	if s.step(-1); n > 0 {
		s.heard.Store(s.moved.Load())
	}
	return n, err
}

// Write goes in pieces, so that a large statement on a slow link shows its progress.
func (s *socket) Write(p []byte) (written int, err error) {
	const piece = 256 << 10
	for n := 0; written < len(p) && err == nil; written += n {
		s.step(1)
		n, err = s.Conn.Write(p[written:min(written+piece, len(p))])
		s.step(-1)
	}
	return written, err
}

func (s *socket) Close() error {
	s.watch.forget(s)
	return s.Conn.Close()
}

// silentSince reports whether it has been waiting since t, with no byte moving.
func (s *socket) silentSince(t time.Time) bool {
	return s.blocked.Load() > 0 && time.Duration(s.moved.Load()) <= t.Sub(epoch)
}

// unansweredSince reports whether it is waiting now, and has heard nothing since t.
func (s *socket) unansweredSince(t time.Time) bool {
	return s.blocked.Load() > 0 && time.Duration(s.heard.Load()) <= t.Sub(epoch)
}

func socketOf(conn net.Conn) (*socket, bool) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	s, ok := conn.(*socket)
	return s, ok
}
