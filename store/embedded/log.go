package embedded

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// logInterval is how often one message may repeat.
const logInterval = time.Minute

// safeFields are the only fields passed on: etcd's others can hold whole requests.
var safeFields = []string{"error", "took", "path", "remote-addr", "remote-peer-id", "peer-id"}

// notable are the warnings that an operator can act on. The rest go to the debug level.
var notable = []string{
	"slow fdatasync",
	"rejected connection",
	"peer became inactive",
	"prober found high clock drift",
	"alarm raised",
	"request cluster ID mismatch",
}

// harmless is what etcd says on most first starts, before it tries again.
const harmless = "failed to update storage version"

// newEtcdLogger passes etcd's log to logger. Once stopping ends, errors are only the
// noise of a shutdown.
func newEtcdLogger(stopping context.Context, logger *slog.Logger) *zap.Logger {
	return zap.New(zapcore.NewSamplerWithOptions(logCore{zapcore.WarnLevel, logger, stopping}, logInterval, 1, 0))
}

type logCore struct {
	zapcore.LevelEnabler
	logger   *slog.Logger
	stopping context.Context
}

func (c logCore) With([]zapcore.Field) zapcore.Core { return c }
func (c logCore) Sync() error                       { return nil }

func (c logCore) Check(e zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.logger.Enabled(context.Background(), c.level(e)) {
		return checked
	}
	return checked.AddCore(e, c)
}

func (c logCore) level(e zapcore.Entry) slog.Level {
	switch {
	case e.Level > zapcore.ErrorLevel:
		return slog.LevelError
	case c.stopping.Err() != nil, e.Message == harmless:
		return slog.LevelDebug
	case e.Level == zapcore.ErrorLevel,
		slices.ContainsFunc(notable, func(prefix string) bool { return strings.HasPrefix(e.Message, prefix) }):
		return slog.LevelWarn
	}
	return slog.LevelDebug
}

func (c logCore) Write(e zapcore.Entry, fields []zapcore.Field) error {
	var attrs []slog.Attr
	values := zapcore.NewMapObjectEncoder()
	for _, f := range fields {
		if slices.Contains(safeFields, f.Key) {
			f.AddTo(values)
			attrs = append(attrs, slog.Any(f.Key, values.Fields[f.Key]))
		}
	}
	c.logger.LogAttrs(context.Background(), c.level(e), "etcd: "+e.Message, attrs...)
	return nil
}
