package app

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/semel-dev/semel/internal/embedded"
	"github.com/semel-dev/semel/internal/keyring"
)

func (o *Options) keyFile() string { return filepath.Join(o.DataDir, "key") }

func (o *Options) checkpoints() string { return filepath.Join(o.DataDir, "checkpoints") }

// keys returns the given keys, or else the data directory's, which it generates if need be.
// Without either the process still runs: most calls need none.
func (o *Options) keys() (ring keyring.Ring, checkpoints string, err error) {
	if o.DataDir == "" {
		return nil, "", errors.New("--data-dir is empty")
	} else if os.MkdirAll(o.DataDir, 0o711) == nil && os.MkdirAll(o.checkpoints(), 0o700) == nil {
		checkpoints = o.checkpoints()
	}
	secrets := o.Key
	if secrets == "" {
		if secrets, err = embedded.Secret(o.keyFile(), rand.Text()+rand.Text()); err != nil {
			o.Log.Warn("there is no key, so this process cannot sign the trail or use tenants' credentials; set SEMEL_KEY", "error", err)
			return nil, "", nil
		} else if o.DatabaseURL != "" {
			o.Log.Info("using the data directory's key; every process on this database needs the same one, as SEMEL_KEY", "file", o.keyFile())
		}
	}
	if ring, err = keyring.Parse(secrets); err != nil {
		return nil, "", fmt.Errorf("SEMEL_KEY: %w", err)
	}
	return ring, checkpoints, nil
}
