package main

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
)

// wire is one process's way to a kind of server.
type wire struct {
	proxies []*toxiproxy.Proxy
	// Connections from an earlier era are dead, and neither end is told.
	era atomic.Int64
	// While hole is locked, new connections wait, as their first packets would.
	hole sync.RWMutex
	// losingAcks cuts some connections just as Postgres confirms a commit on them.
	losingAcks atomic.Bool
	acksLost   atomic.Int64
}

var toxiServer = sync.OnceValue(func() *toxiproxy.ApiServer {
	toxics.Register("wire", new(wireToxic))
	return toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
})

// lead returns an address that leads to upstream.
func (w *wire) lead(upstream string) (string, error) {
	proxy := toxiproxy.NewProxy(toxiServer(), upstream, freeAddress(), upstream)
	for _, direction := range []string{"upstream", "downstream"} {
		added, err := proxy.Toxics.AddToxicJson(strings.NewReader(`{"type": "wire", "stream": "` + direction + `"}`))
		if err != nil {
			return "", err
		}
		*added.Toxic.(*wireToxic) = wireToxic{w, direction == "downstream"}
	}
	w.proxies = append(w.proxies, proxy)
	return proxy.Listen, proxy.Start()
}

// cut closes every connection, and refuses new ones until mend.
func (w *wire) cut() {
	for _, proxy := range w.proxies {
		proxy.Stop()
	}
}

func (w *wire) mend() (err error) {
	for _, proxy := range w.proxies {
		err = errors.Join(err, proxy.Start())
	}
	return err
}

// swallow is what a failover or a forgetful firewall does: today's connections stay silent for good.
// Toxiproxy's own timeout toxic closes them when it is lifted, which spares the client from finding out.
func (w *wire) swallow() (lift func()) {
	w.hole.Lock()
	w.era.Add(1)
	return w.hole.Unlock
}

// How long one end of a dead connection outlives the other, as if keepalives found it out.
const keepalive = 30 * time.Second

type wireToxic struct {
	wire    *wire
	replies bool
}

func (t *wireToxic) Pipe(stub *toxics.ToxicStub) {
	defer stub.Close()
	w := t.wire
	w.hole.RLock()
	era := w.era.Load()
	w.hole.RUnlock()
	for chunk := range stub.Input {
		switch {
		case w.era.Load() != era:
		case t.replies && w.losingAcks.Load() && bytes.Contains(chunk.Data, []byte("COMMIT\x00")) && rand.IntN(3) == 0:
			w.acksLost.Add(1)
			return
		default:
			stub.Output <- chunk
		}
	}
	if w.era.Load() != era {
		time.Sleep(keepalive)
	}
}
