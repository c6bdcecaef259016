package store

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"regexp"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"
)

// Defaults of Config and RunnerConfig.
const (
	DefaultNamespace           = "default"
	DefaultLeaseTTL            = 10 * time.Second
	DefaultRetention           = 7 * 24 * time.Hour
	DefaultHotWindow           = 10 * time.Minute
	DefaultListenTime          = time.Minute
	DefaultMaxOpen             = 8192
	DefaultMaxOpenPerTenant    = 2048
	DefaultMaxWaiters          = 32768
	DefaultMaxWaitersPerTenant = 16384
	DefaultReconcileRate       = 500
	DefaultCacheBytes          = 16 << 20

	// etcdDefaultQuota is what etcd uses unless it is told otherwise.
	etcdDefaultQuota = 2 << 30
)

// Config says which store to open.
type Config struct {
	// Namespace separates stores that share an etcd. The default is "default".
	Namespace string
	// Create makes the store if there is none. It is off by default, so that a tool
	// pointed at the wrong place fails instead of finding nothing.
	Create bool
	// TenantRule names how this process derives tenants. The store remembers the
	// first one given and refuses any other, since two rules would give one
	// payment two ids. Empty skips the check. So does a store whose middleware has a
	// rule of package tenant, since its scopings then make a change safe.
	TenantRule string
	// Replica is a nearby read-only copy of the archive, tried first for look-ups.
	// It may lag or fail without harm.
	Replica Archive
	// Keys encrypts stored responses. Once a runner has started with keys, the
	// store refuses runners that lack the newest key that has encrypted.
	Keys *Keyring
	// Reconcilers are those that requests may name.
	Reconcilers []Reconciler
	// Quota is etcd's space quota in bytes, for servers that don't report it
	// (before etcd 3.6). The default is etcd's own, 2 GiB.
	Quota int64
	// EtcdDir is etcd's data directory, if that is on this host. New keys are refused while
	// its disk is nearly full. A SQLite archive's disk is watched in any case.
	EtcdDir string
	// Now is the wall clock, time.Now by default. It dates records, times rerun
	// windows, and lifts fences at each start. No lock depends on it, and setting it
	// ahead does not shorten the retention.
	Now func() time.Time
	// Logger never gets a body or a credential. The default is slog.Default().
	Logger *slog.Logger
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,47}$`)

const nameRule = "1 to 48 letters, digits, '_', '.' or '-', starting with a letter or digit"

// CheckNamespace returns ErrInvalid if Open would refuse the name.
func CheckNamespace(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%w: %q can't be a namespace: use %s", ErrInvalid, name, nameRule)
	}
	return nil
}

func (c Config) withDefaults() (Config, error) {
	c.Namespace = cmp.Or(c.Namespace, DefaultNamespace)
	c.Quota = cmp.Or(c.Quota, etcdDefaultQuota)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Now == nil {
		c.Now = time.Now
	}
	if err := CheckNamespace(c.Namespace); err != nil {
		return c, err
	}
	seen := map[string]bool{}
	for _, r := range c.Reconcilers {
		if !namePattern.MatchString(r.Name) || seen[r.Name] || r.Ask == nil {
			return c, fmt.Errorf("%w: reconciler %q needs Ask and a name of its own, of %s", ErrInvalid, r.Name, nameRule)
		}
		seen[r.Name] = true
	}
	return c, nil
}

// RunnerConfig tunes one process. Every zero field has a default.
type RunnerConfig struct {
	// Region is shown beside this process in the store's status.
	Region string
	// LeaseTTL is how long a dead process keeps its keys locked (10 s). It does not
	// limit the work. Shorter finds crashes sooner, and mistakes more pauses for one.
	LeaseTTL time.Duration
	// Retention is how long responses replay (7 days).
	// The store keeps the longest that any runner has had: see SettingsChange.Retention.
	Retention time.Duration
	// AuditRetention keeps a record's scope and labels, but not its response, for this long in
	// all. It needs an archive. The store remembers the longest that it has had.
	AuditRetention time.Duration
	// Events is called, in one of the processes that have it, for each dead letter, verdict, late
	// result, conflict and end of a resumed flow. It is called concurrently, and again until it
	// returns nil. Once a runner has had it, the whole store notes events.
	Events func(context.Context, Event) error
	// HotWindow is how long finished records stay in etcd (10 minutes), and so how
	// much replays while the archive is down. It shrinks as etcd fills.
	HotWindow time.Duration
	// ListenTime is how long the answer of overdue work is still awaited (60 s, or the
	// work's MaxExecution if that is longer). Meanwhile a reconciler that can't fence
	// is not believed about "no effect", so longer is safer and settles later.
	ListenTime time.Duration

	// Upgrade moves a store of an earlier format on even while processes that know only
	// that format run. They refuse new keys from then on. By default Start fails with
	// ErrOldFormat until they have all stopped, so that one canary can't stop a fleet.
	Upgrade bool

	// MaxOpen bounds this process's unfinished attempts (8192), and
	// MaxOpenPerTenant one tenant's share (2048). Past either, new keys get
	// ErrOverloaded and replays go on.
	MaxOpen, MaxOpenPerTenant int
	// MaxWaiters (32768) and MaxWaitersPerTenant (16384) bound waiting duplicates.
	MaxWaiters, MaxWaitersPerTenant int
	// ReconcileRate bounds the questions to each reconciler, per second (500).
	ReconcileRate float64
	// CheckInterval is the pause between two slow checks of the store for damage (1 hour).
	CheckInterval time.Duration
	// CacheBytes bounds the cache of replayed records (16 MiB).
	CacheBytes int

	// Registerer gets the metrics. By default they are registered nowhere.
	Registerer prometheus.Registerer
	// Version labels idem_build_info. The default is the version of idem's module.
	Version string
	// TracerProvider gets the spans. The default is OpenTelemetry's global one.
	TracerProvider trace.TracerProvider

	// Closers are closed at the end of Shutdown, last to first. They are for what the runner
	// needs until then, such as its etcd client. If Start fails, they stay the caller's.
	Closers []io.Closer
}

func (c RunnerConfig) withDefaults() (RunnerConfig, error) {
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	return c, cmp.Or(
		setDefault("LeaseTTL", &c.LeaseTTL, DefaultLeaseTTL, time.Second),
		setDefault("Retention", &c.Retention, DefaultRetention, time.Second),
		setDefault("HotWindow", &c.HotWindow, DefaultHotWindow, time.Second),
		setDefault("ListenTime", &c.ListenTime, DefaultListenTime, time.Millisecond),
		setDefault("MaxOpen", &c.MaxOpen, DefaultMaxOpen, 1),
		setDefault("MaxOpenPerTenant", &c.MaxOpenPerTenant, DefaultMaxOpenPerTenant, 1),
		setDefault("MaxWaiters", &c.MaxWaiters, DefaultMaxWaiters, 1),
		setDefault("MaxWaitersPerTenant", &c.MaxWaitersPerTenant, DefaultMaxWaitersPerTenant, 1),
		setDefault("ReconcileRate", &c.ReconcileRate, DefaultReconcileRate, 0.01),
		setDefault("CheckInterval", &c.CheckInterval, time.Hour, time.Millisecond),
		setDefault("CacheBytes", &c.CacheBytes, DefaultCacheBytes, 1),
	)
}

func setDefault[T int | float64 | time.Duration](name string, field *T, fallback, least T) error {
	if *field = cmp.Or(*field, fallback); *field < least {
		return fmt.Errorf("%w: %s is %v and must be at least %v", ErrInvalid, name, *field, least)
	}
	return nil
}
