package testenv

import (
	"os"
	"path/filepath"
)

// Wipe restarts the broker with an empty disk.
func (b *Broker) Wipe() {
	b.t.Helper()
	b.Stop()
	Equal(b.t, "wipe", os.RemoveAll(filepath.Join(b.Dir, "nats")), nil)
	b.Start()
}

// Sync restarts the broker, and returns a power cut: a restart after which the results
// stream holds only what it holds now. Its consumers' state is up to date, or else lost.
func (b *Broker) Sync() (cut func(keepConsumers bool)) {
	b.t.Helper()
	results, synced := filepath.Join(b.Dir, "nats", "jetstream", "$G", "streams", "SEMEL_RESULTS"), b.t.TempDir()
	messages := filepath.Join(results, "msgs")
	b.Stop()
	Equal(b.t, "copy", os.CopyFS(synced, os.DirFS(messages)), nil)
	b.Start()
	return func(keepConsumers bool) {
		b.t.Helper()
		b.Stop()
		Equal(b.t, "remove", os.RemoveAll(messages), nil)
		Equal(b.t, "restore", os.CopyFS(messages, os.DirFS(synced)), nil)
		if !keepConsumers {
			Equal(b.t, "remove", os.RemoveAll(filepath.Join(results, "obs")), nil)
		}
		b.Start()
	}
}
