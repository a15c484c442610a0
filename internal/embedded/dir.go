// Package embedded runs a private Postgres and NATS under a data directory, on
// loopback and with generated credentials.
package embedded

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gofrs/flock"
)

// DefaultDir is the data directory of a user who names none.
func DefaultDir() string {
	// Root's home is closed to the user that Postgres runs as.
	if os.Geteuid() == 0 {
		return "/var/lib/semel"
	}
	if data := os.Getenv("XDG_DATA_HOME"); data != "" {
		return filepath.Join(data, "semel")
	}
	home, _ := os.UserHomeDir() // without one, the path is relative to the working directory
	return filepath.Join(home, ".local", "share", "semel")
}

// ErrInUse says that another process runs a directory's servers.
var ErrInUse = errors.New("another Semel is using")

// Dir is a data directory that this process has to itself.
type Dir struct {
	Path string
	lock *flock.Flock
}

// OpenDir creates the directory if need be, and locks it until Close or the process's end.
func OpenDir(path string) (*Dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := makeDir(path); err != nil {
		return nil, err
	}
	d := &Dir{Path: path, lock: flock.New(filepath.Join(path, "lock"))}
	if locked, err := d.lock.TryLock(); err != nil {
		return nil, fmt.Errorf("lock the data directory: %w; choose another with --data-dir", err)
	} else if !locked {
		return nil, fmt.Errorf("%w %s; stop it, choose another --data-dir, or share its servers with --database-url and --nats-url", ErrInUse, path)
	}
	return d, nil
}

// makeDir lets others pass through but not look: every file inside is private.
func makeDir(path string) error {
	if err := os.MkdirAll(path, 0o711); err != nil {
		return fmt.Errorf("create the data directory: %w; choose another with --data-dir", err)
	}
	return nil
}

// Close unlocks the directory.
func (d *Dir) Close() error { return d.lock.Unlock() }

// Secret returns the secret stored at path, after storing fresh there if there is none.
func Secret(path, fresh string) (string, error) {
	stored, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = makeDir(filepath.Dir(path)); err == nil {
			// A link fails if another process was first; its secret then stands.
			err = writePrivate(path, fresh, os.Link)
		}
		if err == nil || errors.Is(err, fs.ErrExist) {
			stored, err = os.ReadFile(path)
		}
	}
	secret := strings.TrimSpace(string(stored))
	if err == nil && secret == "" {
		err = fmt.Errorf("%s is empty; restore it or remove it", path)
	}
	return secret, err
}

// writePrivate puts a whole, synced file in place, or nothing.
func writePrivate(path, content string, place func(from, to string) error) error {
	temp, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.WriteString(content + "\n")
	if err = errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := place(temp.Name(), path); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// address is a server's URL, kept in a file so that its password, and its port
// while that is free, survive a restart.
type address struct {
	*url.URL
	file string
}

func (d *Dir) address(name string, fresh url.URL) (*address, error) {
	fresh.User, fresh.Host = url.UserPassword("semel", rand.Text()), "127.0.0.1:0"
	a := &address{file: filepath.Join(d.Path, name)}
	stored, err := Secret(a.file, fresh.String())
	if err != nil {
		return nil, err
	}
	if a.URL, err = url.Parse(stored); err != nil || a.User == nil {
		return nil, fmt.Errorf("%s no longer holds a URL with a password; restore it", a.file)
	}
	return a, nil
}

func (a *address) password() string {
	password, _ := a.User.Password()
	return password
}

// freePort keeps the stored port if it is free, and stores another if not.
func (a *address) freePort() (_ int, err error) {
	if a.Port() == "0" || tryListen("127.0.0.1:"+a.Port()) != nil {
		if a.Host, err = FreeAddress(); err != nil {
			return 0, err
		} else if err := writePrivate(a.file, a.String(), os.Rename); err != nil {
			return 0, err
		}
	}
	return strconv.Atoi(a.Port())
}
