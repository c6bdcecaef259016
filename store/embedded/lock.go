package embedded

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/idem/idem/store/record"
)

const (
	lockPoll = 20 * time.Millisecond
	// maxHandOver bounds a server's wait for a tool to give the directory up.
	maxHandOver = 30 * time.Second
)

// BusyError means that another process has the data directory.
type BusyError struct{ Dir string }

func (e *BusyError) Error() string {
	return fmt.Sprintf("data directory %q is in use by another idem process: stop that one, or %v", e.Dir, e.Unwrap())
}

// Unwrap returns the error's record.Remedy.
func (e *BusyError) Unwrap() error { return record.UseAnotherDir }

// lockAsServer fails at once if the directory has a server.
func lockAsServer(ctx context.Context, dir string) (*flock.Flock, error) {
	lock := flock.New(filepath.Join(dir, serverLock))
	for deadline := time.Now().Add(maxHandOver); time.Now().Before(deadline); {
		if locked, err := lock.TryLock(); locked || err != nil {
			return lock, err
		}
		// A tool takes this lock for a moment to see whether there is a server, so a failure
		// to get it does not yet prove that there is one.
		served, err := hasServer(dir)
		if err != nil {
			return nil, err
		}
		if served {
			break
		}
		if err := sleep(ctx, lockPoll); err != nil {
			return nil, err
		}
	}
	return nil, &BusyError{dir}
}

func hasServer(dir string) (bool, error) {
	lock := flock.New(filepath.Join(dir, serverLock))
	defer lock.Close()
	free, err := lock.TryRLock()
	return !free, err
}

// awaitEtcdLock waits for a tool that runs the directory's etcd to stop it.
func awaitEtcdLock(ctx context.Context, dir string) (*flock.Flock, error) {
	wait, cancel := context.WithTimeout(ctx, maxHandOver)
	defer cancel()
	lock := flock.New(filepath.Join(dir, etcdLock))
	_, err := lock.TryLockContext(wait, lockPoll)
	if err != nil && wait.Err() != nil && ctx.Err() == nil {
		return nil, &BusyError{dir}
	}
	return lock, err
}
