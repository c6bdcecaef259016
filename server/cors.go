package server

import (
	"bufio"
	"maps"
	"net"
	"net/http"
	"slices"

	"github.com/rs/cors"

	"github.com/idem/idem/store/protocol"
)

// preflightSeconds is how long a browser may reuse the answer to a preflight.
const preflightSeconds = 600

// withCORS answers for the configured origins, and leaves others to next's own policy.
func withCORS(config Config, next http.Handler) http.Handler {
	if len(config.CORSOrigins) == 0 {
		return next
	}
	policy := cors.New(cors.Options{
		AllowedOrigins: config.CORSOrigins,
		AllowedMethods: []string{
			http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete,
		},
		AllowedHeaders:   []string{"*"},
		ExposedHeaders:   []string{"Retry-After", HeaderReplayed, protocol.HeaderReplayedAlias, HeaderState, protocol.HeaderShouldRetry, "Transient-Error"},
		AllowCredentials: !slices.Contains(config.CORSOrigins, "*"),
		MaxAge:           preflightSeconds,
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		allowed := r.Header.Get("Origin") != "" && policy.OriginAllowed(r)
		if allowed && r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != "" {
			policy.HandlerFunc(w, r)
			return
		}
		// The headers go on last, where they can replace those of the handler or of a replay.
		late := &corsWriter{ResponseWriter: w, pending: http.Header{"Vary": {"Origin"}}}
		if allowed {
			clear(late.pending)
			policy.HandlerFunc(headerOnly{header: late.pending}, r)
		}
		next.ServeHTTP(late, r)
		late.apply()
	})
}

// headerOnly collects what the policy adds to a request that is no preflight.
type headerOnly struct {
	http.ResponseWriter
	header http.Header
}

func (h headerOnly) Header() http.Header { return h.header }

// corsWriter adds its headers just before the response's own are sent.
type corsWriter struct {
	http.ResponseWriter
	pending http.Header
}

func (w *corsWriter) apply() {
	if w.pending == nil {
		return
	}
	header := w.Header()
	if _, answered := w.pending["Access-Control-Allow-Origin"]; answered {
		maps.DeleteFunc(header, func(name string, _ []string) bool {
			name = http.CanonicalHeaderKey(name)
			return name == "Access-Control-Allow-Origin" || name == "Access-Control-Allow-Credentials"
		})
	}
	mergeHeader(header, w.pending.Clone())
	w.pending = nil
}

func (w *corsWriter) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.apply()
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *corsWriter) Write(p []byte) (int, error) {
	w.apply()
	return w.ResponseWriter.Write(p)
}

func (w *corsWriter) FlushError() error {
	w.apply()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *corsWriter) Flush() { _ = w.FlushError() }

func (w *corsWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

func (w *corsWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
