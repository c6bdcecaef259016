package service

import (
	"context"
	"log/slog"
	"time"

	"github.com/idem/idem/cmd/idem/internal/backend"
	"github.com/idem/idem/store"
)

// start opens the store and starts a runner on it. It logs whether the store is new, or
// how fresh it is, since nothing else shows an operator an empty store or an old copy.
func (s *service) start(ctx context.Context, b *backend.Backend, cfg store.RunnerConfig) (*store.Runner, error) {
	if err := b.CheckNamespace(ctx, s.Plan); err != nil {
		return nil, err
	}
	opened, err := b.Create(ctx)
	if err != nil {
		return nil, err
	}
	log := s.log.With("namespace", s.Settings.Namespace)
	if opened.Created() {
		log.Warn("created a new store, which knows no earlier key")
		return opened.Start(ctx, cfg)
	}
	written := slog.String("last_written", "never")
	if at, err := opened.LastWritten(ctx); err != nil {
		written.Value = slog.StringValue("unknown")
	} else if !at.IsZero() {
		written.Value = slog.StringValue(at.Format(time.RFC3339))
	}
	runner, err := opened.Start(ctx, cfg)
	if err != nil {
		return nil, err
	}
	log.Info("opened the store", written)
	if b.TakeFromDemo() {
		log.Warn("this store was made by `idem demo`, and has its sample records: they do no harm, but for a clean one give another --data-dir")
	}
	return runner, nil
}
