// Package closing closes several things that were opened one after another.
package closing

import (
	"context"
	"errors"
	"io"
	"slices"
)

// All closes each one, last to first, and returns all their errors. An etcd client reports
// its own cancellation, which is no failure.
func All(closers []io.Closer) (all error) {
	for _, closer := range slices.Backward(closers) {
		if err := closer.Close(); !errors.Is(err, context.Canceled) {
			all = errors.Join(all, err)
		}
	}
	return all
}
