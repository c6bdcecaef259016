package admin

import (
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"net/http"
	"time"

	"github.com/idem/idem/server/internal/bearer"
	"github.com/idem/idem/store"
)

const (
	queryTimeout = 15 * time.Second
	maxQueries   = 16
	// A verdict's body may double in size as a JSON string.
	maxVerdictBytes = 2*store.MaxResponseBody + 64<<10
)

// contentPolicy lets the page run only its own script, and makes the browser refuse
// to turn any string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

//go:embed assets
var assets embed.FS

// The console sends its token in a header and sets no cookie. A cookie would go to
// every port of this host, the gateway's too, and would ride on other sites' requests.
func (h *Handler) routeConsole() {
	handle := func(pattern string, handler http.Handler) {
		h.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if h.tokens.Load() == nil {
				http.Error(w, "The console is off. "+cmp.Or(h.config.TokensAdvice, "Set admin.Config.Tokens to turn it on."), http.StatusNotFound)
				return
			}
			handler.ServeHTTP(w, r)
		})
	}
	handle("GET /{$}", http.HandlerFunc(serveAsset))
	handle("GET /assets/{name}", http.HandlerFunc(serveAsset))
	handle("POST /api/sign-in", answer(h.signIn))
	handle("GET /api/user", answer(h.authenticate))
	handle("GET /api/outcomes", query(h, Viewer, h.outcomes))
	handle("GET /api/status", query(h, Viewer, status))
	handle("GET /api/keys", query(h, Viewer, search))
	handle("GET /api/dead-letters", query(h, Viewer, deadLetters))
	handle("GET /api/records/{id}/response", query(h, Operator, h.response))
	handle("POST /api/records/{id}/resolve", query(h, Operator, h.resolve))
	handle("POST /api/records/{id}/resume", query(h, Operator, h.resume))
}

func protect(header http.Header) {
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
}

func serveAsset(w http.ResponseWriter, r *http.Request) {
	protect(w.Header())
	name := r.PathValue("name")
	if name == "" {
		name = "index.html"
	}
	http.ServeFileFS(w, r, assets, "assets/"+name)
}

var sameOrigin http.CrossOriginProtection

// crossSite treats every request as one that changes something, since reads are secret.
func crossSite(r *http.Request) bool {
	unsafe := *r
	unsafe.Method = http.MethodPost
	return sameOrigin.Check(&unsafe) != nil
}

// answer serves one call of the console's API as JSON.
func answer[T any](call func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		protect(w.Header())
		w.Header().Set("Content-Type", "application/json")
		var value T
		var err error = refuse(http.StatusForbidden, "Requests from other sites are refused.")
		if !crossSite(r) {
			value, err = call(r)
		}
		// An error of Encode means that the browser has gone.
		if err == nil {
			_ = json.NewEncoder(w).Encode(value)
			return
		}
		refused := asRefusal(err)
		if refused.status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		w.WriteHeader(refused.status)
		_ = json.NewEncoder(w).Encode(refused)
	})
}

// call is an authorised request.
type call struct {
	*http.Request
	user  user
	store *store.Store
}

// query serves a call that needs the store and at least the given role.
func query[T any](h *Handler, least Role, run func(context.Context, call) (T, error)) http.Handler {
	return answer(func(r *http.Request) (none T, err error) {
		c := call{Request: r, store: h.store.Load()}
		switch c.user, err = h.authenticate(r); {
		case err != nil:
			return none, err
		case least == Operator && c.user.Role != Operator:
			return none, refuse(http.StatusForbidden, "This needs an operator's token.")
		case c.store == nil:
			return none, refuse(http.StatusServiceUnavailable, "This instance is still starting.")
		}
		select {
		case h.queries <- struct{}{}:
			defer func() { <-h.queries }()
		default:
			return none, refuse(http.StatusServiceUnavailable, "The console is busy. Try again in a moment.")
		}
		ctx, cancel := context.WithTimeout(r.Context(), queryTimeout)
		defer cancel()
		return run(ctx, c)
	})
}

func (h *Handler) authenticate(r *http.Request) (user, error) {
	token := bearer.Token(r)
	if who, ok := cmp.Or(h.tokens.Load(), NoTokens()).table.Lookup(token); ok {
		return who, nil
	}
	if who, ok := h.links.lookup(token); ok {
		return who, nil
	}
	return user{}, refuse(http.StatusUnauthorized, "This instance does not know that token.")
}

func readJSON[T any](r *http.Request, limit int64, into *T) error {
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, limit))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return refuse(http.StatusBadRequest, "The request cannot be read: "+err.Error())
	}
	return nil
}
