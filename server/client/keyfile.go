package client

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
)

// keyFileContent allows for what an editor adds: a BOM, CRLF and blank lines.
var keyFileContent = regexp.MustCompile(`^\x{FEFF}?\s*([!-~]{1,255})\s*$`)

// KeyFile keeps the random key of one payment on disk until its answer is final.
type KeyFile struct {
	path, key string
	resumed   bool
}

// OpenKeyFile returns the key in the file at path, or makes one. A new key is on
// stable storage before it is returned, and processes that race get the same key.
// A damaged file is an error and never a new key. The directory must exist, on a
// file system with hard links.
func OpenKeyFile(path string) (*KeyFile, error) {
	content, err := os.ReadFile(path)
	resumed := true
	if errors.Is(err, fs.ErrNotExist) {
		err = createWhole(path, NewKey()+"\n")
		if resumed = errors.Is(err, fs.ErrExist); err == nil || resumed {
			content, err = os.ReadFile(path)
		}
	}
	if err == nil {
		// Also for another process's file, which may not have been synced yet.
		err = syncDir(path)
	}
	if err != nil {
		return nil, fmt.Errorf("opening the key file: %w", err)
	}
	match := keyFileContent.FindSubmatch(content)
	if match == nil {
		return nil, fmt.Errorf("%s holds no key: find out whether its payment was made before you delete it", path)
	}
	return &KeyFile{path: path, key: string(match[1]), resumed: resumed}, nil
}

// Key returns the payment's key.
func (f *KeyFile) Key() string { return f.key }

// Resumed reports whether the key was there before, so that it may have been sent.
func (f *KeyFile) Resumed() bool { return f.resumed }

// Remove forgets the key: the next OpenKeyFile starts another payment. Call it only
// once the answer is final and you have stored it.
func (f *KeyFile) Remove() error {
	if err := os.Remove(f.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return syncDir(f.path)
}

// createWhole makes the file appear complete or not at all. It links, because a
// rename would replace the key of a process that won the race.
func createWhole(path, content string) error {
	temp, err := os.CreateTemp(filepath.Dir(path), ".idem-key-*")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.WriteString(content)
	if err = errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Link(temp.Name(), path)
}

// syncDir makes the presence or absence of path survive a power cut.
func syncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a directory
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
