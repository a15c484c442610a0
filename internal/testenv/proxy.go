package testenv

import (
	"bytes"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
)

// Proxy stands between Semel and a server on loopback, and breaks the link on request.
type Proxy struct {
	// URL is the server's, through the proxy.
	URL string
	// Swallowed counts the replies that SwallowReply has cost.
	Swallowed atomic.Int32
	// Close leaves nothing listening at URL.
	Close func()

	mu      sync.Mutex
	down    bool
	conns   []net.Conn
	swallow []byte
	// Connections from an earlier era are silent.
	era atomic.Int32
}

// NewProxy serves until the test ends.
func NewProxy(t testing.TB, serverURL string) *Proxy {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	var target string
	p := &Proxy{URL: EditURL(serverURL, func(u *url.URL) { target, u.Host = u.Host, listener.Addr().String() })}
	p.Close = func() {
		_ = listener.Close()
		p.SetDown(true)
	}
	t.Cleanup(p.Close)
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(client, target)
		}
	}()
	return p
}

// SetDown cuts every connection and refuses new ones, or stops doing so.
func (p *Proxy) SetDown(down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.down = down; down {
		for _, conn := range p.conns {
			_ = conn.Close()
		}
		p.conns = nil
	}
}

// Silence drops every byte on today's connections from now on, and tells neither end. New ones work.
func (p *Proxy) Silence() { p.era.Add(1) }

// SwallowReply cuts the next connection on which Postgres has sent marker and then
// confirms a commit, just before that confirmation.
func (p *Proxy) SwallowReply(marker string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.swallow = []byte(marker)
}

func (p *Proxy) serve(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	p.mu.Lock()
	down := p.down
	p.conns = append(p.conns, client, server)
	p.mu.Unlock()
	if down {
		return
	}
	era := p.era.Load()
	pipe := func(to, from net.Conn, cuts func([]byte) bool) {
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if p.era.Load() == era {
				if cuts(buffer[:n]) {
					break
				} else if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
					break
				}
			} else if err != nil {
				return
			}
		}
		_, _ = client.Close(), server.Close()
	}
	var requests sync.WaitGroup
	requests.Go(func() { pipe(server, client, func([]byte) bool { return false }) })
	pipe(client, server, p.swallows)
	requests.Wait()
}

func (p *Proxy) swallows(reply []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.swallow == nil || !bytes.Contains(reply, p.swallow) || !bytes.Contains(reply, []byte("COMMIT")) {
		return false
	}
	p.swallow = nil
	p.Swallowed.Add(1)
	return true
}
