package config

import (
	"io"
	"log/slog"

	"github.com/idem/idem/cmd/idem/internal/show"
)

// Logger returns the logger that the settings ask for.
func (s *Settings) Logger(w io.Writer) *slog.Logger {
	s.ApplyLogLevel()
	options := &slog.HandlerOptions{Level: s.level, ReplaceAttr: adviseInLogs}
	if s.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(show.JSONWriter{Writer: w}, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// ApplyLogLevel gives LogLevel to the logger of these settings, or of those that they were reread from.
func (s *Settings) ApplyLogLevel() { s.level.Set(s.LogLevel) }

// adviseInLogs is a slog.HandlerOptions.ReplaceAttr.
func adviseInLogs(_ []string, attr slog.Attr) slog.Attr {
	if err, ok := attr.Value.Any().(error); ok {
		attr.Value = slog.StringValue(Advise(err))
	}
	return attr
}
