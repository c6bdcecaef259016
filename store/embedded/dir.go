package embedded

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
)

// What a data directory holds, besides the archives.
const (
	etcdDir    = "etcd"
	socketFile = "etcd.sock"
	// settingsFile has the last server's Config, so that Attach can start the member.
	settingsFile = "member.json"
	// serverLock is held by the directory's one server, from before it starts etcd.
	serverLock = "server.lock"
	// etcdLock is held by whoever runs etcd: the server, or a tool while there is none.
	etcdLock = "etcd.lock"
)

// ErrNoData means that a directory holds no etcd data.
var ErrNoData = errors.New("no idem store")

// ArchivePath is where a data directory keeps a namespace's SQLite archive.
func ArchivePath(dir, namespace string) string {
	return filepath.Join(dir, "archive-"+url.PathEscape(namespace)+".db")
}

// HasData reports whether a directory holds etcd's data.
func HasData(dir string) bool {
	return wal.Exist(datadir.ToWALDir(filepath.Join(dir, etcdDir)))
}

// makePrivate creates dir, or takes away what access others have to it.
func makePrivate(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("create the data directory: %w", err)
	}
	info, err := os.Stat(dir)
	switch {
	case err != nil:
		return err
	case info.Mode()&fs.ModeSticky != 0:
		return fmt.Errorf("%w: %q is a shared directory: use a new directory inside it", ErrConfig, dir)
	case info.Mode().Perm() == 0o700:
		return nil
	}
	if err := os.Chmod(dir, 0o700); err != nil {
		return fmt.Errorf("make the data directory private (or use a new directory inside it): %w", err)
	}
	return nil
}

func loadSettings(dir string) (Config, error) {
	c := Config{Dir: dir}
	data, err := os.ReadFile(filepath.Join(dir, settingsFile))
	if err != nil {
		return c, err
	}
	if err := json.Unmarshal(data, &c); err != nil {
		return c, fmt.Errorf("read %s in %q: %w", settingsFile, dir, err)
	}
	return c, nil
}

// saveSettings refuses settings that do not fit the directory's data.
func saveSettings(ctx context.Context, c Config) error {
	if HasData(c.Dir) {
		old, err := loadSettings(c.Dir)
		if err == nil {
			err = checkSuccession(ctx, old, c)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	data, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return err
	}
	return replaceFile(filepath.Join(c.Dir, settingsFile), append(data, '\n'), 0o600)
}

// replaceFile leaves the old content or the new after a crash, never a part.
func replaceFile(path string, data []byte, mode fs.FileMode) error {
	f, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
