package storetest

import (
	"io"
	"log/slog"
	"sync"
	"testing"
)

// newLogger writes warnings and errors to the test's output. Work that a test
// abandons may log after its end, when that output panics, so those lines are dropped.
func newLogger(t testing.TB) *slog.Logger {
	w := &switchWriter{to: t.Output()}
	t.Cleanup(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.to = io.Discard
	})
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

type switchWriter struct {
	mu sync.Mutex
	to io.Writer
}

func (w *switchWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.to.Write(p)
}
