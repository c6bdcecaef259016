package backend

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/idem/idem/store"
)

// ErrNotTheDemos means that a data directory may have real records.
var ErrNotTheDemos = errors.New("it holds a store that is not the demo's")

// demoMarker is in a data directory from the demo's first run there until a server takes it over.
func (b *Backend) demoMarker() string { return filepath.Join(b.spec.Dir, "demo") }

// ClaimForDemo keeps the demo off a directory whose stores it did not create, or that something
// else has used since. The demo sets no tenant rule, so a gateway can take its store over.
func (b *Backend) ClaimForDemo(ctx context.Context) error {
	names, err := store.Namespaces(ctx, b.Client)
	if err != nil {
		return err
	}
	if _, unmarked := os.Stat(b.demoMarker()); unmarked != nil && len(names) > 0 {
		return ErrNotTheDemos
	}
	s, err := b.Open(ctx)
	if errors.Is(err, store.ErrNoStore) {
		return os.WriteFile(b.demoMarker(), nil, 0o600)
	} else if err != nil {
		return err
	}
	status, err := s.Status(ctx)
	if status.TenantRule != "" {
		return ErrNotTheDemos
	}
	return err
}

// TakeFromDemo keeps the demo off the data directory from now on, and reports whether it was the demo's.
func (b *Backend) TakeFromDemo() bool { return !b.spec.Outside() && os.Remove(b.demoMarker()) == nil }
