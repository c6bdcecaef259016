package server

import (
	"fmt"
	"time"

	"github.com/idem/idem/server/outage"
	"github.com/idem/idem/store"
)

// Defaults of Config.
const (
	DefaultMaxBody         = 10 << 20
	DefaultMaxBuffered     = 256 << 20
	DefaultClientTimeout   = 30 * time.Second
	DefaultBreakerFailures = 10
	DefaultBreakerCooldown = 5 * time.Second
)

// Mode says which requests are protected. Only POST, PATCH, PUT and DELETE ever are.
type Mode string

// The modes. Letter case does not matter.
const (
	// Required refuses a POST or PATCH that has no key. A PUT or DELETE is
	// protected if it has one, and needs one only on a route that names both its
	// method and this mode.
	Required Mode = "required"
	// Optional protects the requests that have a key and passes the others. It reports
	// those as Observe does, but for their tenant.
	Optional Mode = "optional"
	// Observe passes every request, and counts what Required would have done. It logs
	// who would have been refused, and what would have become a dead letter. It calls
	// the tenant function and the validation, but never the store.
	Observe Mode = "observe"
	// Off passes every request.
	Off Mode = "off"
)

// Names with a meaning of their own in Route.Reconciler.
const (
	// NoReconciler leaves a route's dead letters to an operator, whatever
	// Config.Reconciler says.
	NoReconciler = "none"
	// Rerun is NoReconciler for a route that has a RerunWindow.
	Rerun = "rerun"
)

// Config tunes the middleware. Its zero value requires a key on every POST and PATCH.
type Config struct {
	// DefaultMode is the mode of requests that match no route, and of routes that
	// name none. The default is Required.
	DefaultMode Mode
	// Routes change the settings for some requests. The most specific one wins.
	Routes []Route

	// Wait is how long a duplicate waits for the running request, and a new key for an
	// upstream that is away (10 s). With new(time.Duration(0)) they are refused at once.
	Wait *time.Duration
	// MaxExecution cancels the handler's context (60 s) and makes its key a dead
	// letter. Longer means fewer dead letters, and a longer wait to settle each.
	MaxExecution time.Duration
	// Reconciler names the one of store.Config.Reconcilers that is asked about dead
	// letters. It must not be one that fences, such as sqltx, which would say "no
	// effect" of every handler that doesn't use it. By default none is asked.
	Reconciler string
	// The statuses that free the key, make it a dead letter, or are stored and
	// replayed, on every route that does not list them itself. By default 408 and 5xx
	// are in doubt, refusals that can pass (such as 401, 403, 404 and 429) free the
	// key, and the rest are final.
	FreeStatuses, DoubtStatuses, FinalStatuses []int

	// SelfService lets callers ask where their own key stands, with GET /_idem/status, and give
	// it up, with POST /_idem/cancel. The tenant function then gets the request as the caller
	// describes it, with no body. It can't be had with the rule api-key.
	SelfService bool

	// MaxBody bounds a protected request's body, as sent and decompressed (10 MiB).
	MaxBody int64
	// MaxBuffered bounds the bytes held for all protected requests together
	// (256 MiB, or 8 times MaxBody if that is more). Past it they get OVERLOADED.
	MaxBuffered int64
	// ClientTimeout is how long a caller may take to send a protected request's
	// body, and again to take in a large response (30 s).
	ClientTimeout time.Duration

	// CORSOrigins are the origins, such as "https://shop.example" or
	// "https://*.shop.example", whose pages may call with credentials and read errors
	// and replay headers. "*" allows any origin, without credentials. By default the
	// middleware adds no CORS header.
	CORSOrigins []string
	// Breaker stops a tenant's failures on a route from all becoming dead letters.
	Breaker Breaker
	// Outage holds new keys back while the upstream is away. It is for a handler that is
	// a proxy, which reports its failures there. The gateway sets its own.
	Outage *outage.Watch
	// State is for a middleware that may be replaced by another. By default it has its own.
	State *State
}

// Breaker tunes the circuit breaker that each tenant has on each route. While it is
// open, that tenant's new keys get UPSTREAM_UNREACHABLE there, and replays go on.
type Breaker struct {
	// Failures is how many new dead letters in a row (10) open it, of attempts that
	// broke off, passed their deadline, or were answered 502, 503 or 504.
	Failures int
	// Cooldown is the time (5 s) until one new key is let through as a trial. Each
	// failed trial is one more dead letter.
	Cooldown time.Duration
	// Disabled never opens it.
	Disabled bool
}

// Route holds the settings for the requests that match one pattern. A zero field
// falls back on Config, never on a less specific route.
type Route struct {
	// Pattern is an http.ServeMux pattern, such as "POST /v1/charges/{id}/capture". If it
	// has a host, that joins the scope.
	Pattern string
	Mode    Mode

	// KeyHeader names the header that has the key, in place of Idempotency-Key and
	// X-Idempotency-Key.
	KeyHeader string
	// KeyQuery takes the key from this parameter of the query instead.
	KeyQuery string
	// KeyField takes it from a body that is JSON, a form or a JWT. It is a JSON Pointer, such
	// as "/idempotency_key", to a string or a number. In a form, "/a/b" is the field a[b].
	KeyField string
	// KeyFields is KeyField for a key that is made of several fields, all of which must have a
	// value. A step "*" stands for every element of an array.
	KeyFields []string

	// Webhook is for a sender that redelivers an event until it gets a 2xx. Only a 2xx is
	// stored, and every other answer below 500 but 408 frees the key, so a forged event that the
	// handler refuses can't use up a real one's key. There is no fingerprint, a duplicate gets
	// the first status even once the response is gone, and all callers are one tenant unless
	// Tenant is set.
	Webhook bool

	// Tenant replaces the middleware's tenant function.
	Tenant TenantFunc
	// ScopeHeaders join the scope, so that one key is a separate request for each of
	// their values. "Host" works too. The values are stored, so no credentials.
	ScopeHeaders []string

	// SelfService overrides Config.SelfService, which does not reach a Webhook, a route with
	// several KeyFields, or one that lets anyone in with a rule single of its own.
	SelfService *bool
	// Labels gives the name and the source of each label that the route's records get:
	// "body:/order_id" for JSON or a form, "header:NAME", "query:NAME" or "response:/id".
	// A handler adds others with store.AddLabel.
	Labels map[string]string

	// IgnoreFields are left out of the fingerprint. Each is the name of a form field
	// or top-level JSON member, or a JSON Pointer, in which "*" is any one step. With
	// any of them, a JWT is compared by its payload.
	IgnoreFields []string
	// NoFingerprint replays a key whatever request it comes back with.
	NoFingerprint bool
	// Validate runs before the claim, on every request that has a key.
	Validate ValidateFunc

	// These are as in Config, whose lists still hold for a status in none of the three.
	FreeStatuses, DoubtStatuses, FinalStatuses []int
	// DiscardBodies stores only the status. Retries get RESPONSE_NOT_KEPT.
	DiscardBodies bool

	Wait         *time.Duration
	MaxExecution time.Duration

	// Reconciler is one of store.Config.Reconcilers, NoReconciler or Rerun.
	Reconciler string
	// RerunWindow lets a matching retry run a dead letter again, for this long after
	// the first attempt. It is only for a handler that deduplicates by Idempotency-Id
	// for longer than that.
	RerunWindow time.Duration
}

// ConfigError is a mistake in a Config.
type ConfigError struct {
	// Route is an index in Config.Routes, or -1 for a field of Config itself.
	Route   int
	Pattern string
	// Field is the field's name in Go, such as "KeyField" or "Breaker.Cooldown".
	Field string
	Err   error
}

func (e *ConfigError) Error() string {
	if e.Route < 0 {
		return fmt.Sprintf("%s: %v", e.Field, e.Err)
	}
	return fmt.Sprintf("route %q: %s: %v", e.Pattern, e.Field, e.Err)
}

func (e *ConfigError) Unwrap() error { return e.Err }

// ledgerReconciler is sqltx.Name. Importing that package would link SQL drivers.
const ledgerReconciler = "sqltx"

// Validate returns the first mistake as a *ConfigError. It needs no store, so it leaves
// to Middleware the checks that each named reconciler exists, and that Reconciler does
// not fence. Of those that do, it knows only sqltx's default name.
func (c Config) Validate() error { return c.ValidateFor(nil) }

// ValidateFor is Validate for a middleware with this tenant function.
func (c Config) ValidateFor(tenant TenantFunc) error {
	p, err := compile(c, tenant)
	if err != nil {
		return err
	}
	return p.routes[0].mistake("Reconciler", unless(c.Reconciler != ledgerReconciler, routeOnly, c.Reconciler))
}

// ValidateOn is ValidateFor, and also returns why the middleware could take no new keys on a
// runner's store: that is out of room for scopings, or has one that these settings can't
// evaluate. Call it before replacing a middleware that works. It changes nothing.
func (c Config) ValidateOn(runner *store.Runner, tenant TenantFunc) error {
	p, err := compile(c, tenant)
	if err != nil {
		return err
	}
	return runner.Scopings().Vet(p.scopingsOn(runner).FrontEnd())
}
