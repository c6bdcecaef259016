// Package config reads idem's settings from flags, IDEM_* variables and a YAML
// file, in that order of precedence. Each setting is declared once, as a flag, and
// every mistake is reported with the place that it came from.
package config

import (
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/idem/idem/server"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/embedded"
)

// DefaultDataDir is the default of every command but serve. Replicas of serve that fell
// back on a default would each create a separate store.
const DefaultDataDir = "./idem-data"

const (
	maxBodyLimit     = 1 << 30
	maxBufferedLimit = 1 << 40
	maxHeaderLimit   = 16 << 20
)

// Settings holds every setting. The flags' help says what each one means.
type Settings struct {
	storeSettings
	memberSettings
	gatewaySettings
	tlsSettings

	Listen, AdminListen, APIListen string
	AdminTokens, APITokens         string

	Reconcile, Events string
	ReconcileSecret   Secret

	Runner                                    store.RunnerConfig
	Wait, MaxExecution                        time.Duration
	HeaderTimeout, ClientTimeout, IdleTimeout time.Duration
	DrainDelay, ShutdownTimeout               time.Duration
	MaxBody, MaxBuffered, MaxHeaderBytes      int64
	MaxConnections                            int

	LogLevel  slog.Level
	LogFormat string

	routes []*route
	// level is that of Logger. Settings that are read again share it.
	level *slog.LevelVar
	section
}

// Group is a heading in the help, and the flags under it.
type Group string

// The groups, in the order of Groups.
const (
	GroupGateway   Group = "Gateway"
	GroupListeners Group = "Listeners"
	GroupStore     Group = "Store"
	GroupMember    Group = "Embedded etcd"
	GroupRecovery  Group = "Recovery"
	GroupTimes     Group = "Times"
	GroupLimits    Group = "Limits"
	GroupTLS       Group = "TLS"
	GroupProcess   Group = "Process"
)

// Groups lists every group.
var Groups = []Group{GroupGateway, GroupListeners, GroupStore, GroupMember, GroupRecovery, GroupTimes, GroupLimits, GroupTLS, GroupProcess}

const groupAnnotation = "idem_group"

// GroupOf returns a flag's group, which is empty unless the flag is a setting.
func GroupOf(flag *pflag.Flag) Group {
	return Group(strings.Join(flag.Annotations[groupAnnotation], ""))
}

// New returns the default settings.
func New() *Settings {
	s := &Settings{
		storeSettings:  storeSettings{Namespace: store.DefaultNamespace},
		memberSettings: memberSettings{Quota: embedded.DefaultQuota},
		gatewaySettings: gatewaySettings{
			DefaultMode: string(server.Required),
			Breaker:     server.Breaker{Failures: server.DefaultBreakerFailures, Cooldown: server.DefaultBreakerCooldown},
		},
		Listen: "127.0.0.1:8080", AdminListen: "127.0.0.1:8081",
		Runner: store.RunnerConfig{
			LeaseTTL: store.DefaultLeaseTTL, Retention: store.DefaultRetention, HotWindow: store.DefaultHotWindow,
			MaxOpen: store.DefaultMaxOpen, MaxOpenPerTenant: store.DefaultMaxOpenPerTenant,
			MaxWaiters: store.DefaultMaxWaiters, MaxWaitersPerTenant: store.DefaultMaxWaitersPerTenant,
			ReconcileRate: store.DefaultReconcileRate,
		},
		Wait: store.DefaultWait, MaxExecution: store.DefaultMaxExecution,
		HeaderTimeout: 10 * time.Second, ClientTimeout: server.DefaultClientTimeout, IdleTimeout: 2 * time.Minute,
		MaxBody: server.DefaultMaxBody, MaxHeaderBytes: 256 << 10, MaxConnections: 50000,
		LogFormat: "text", level: new(slog.LevelVar),
		section: newSection(),
	}
	s.declareGateway(s.declare(GroupGateway))
	s.declareListeners(s.declare(GroupListeners))
	s.declareStore(s.declare(GroupStore))
	s.declareMember(s.declare(GroupMember))
	s.declareRecovery(s.declare(GroupRecovery))
	s.declareTimes(s.declare(GroupTimes))
	s.declareLimits(s.declare(GroupLimits))
	s.declareTLS(s.declare(GroupTLS))
	s.declareProcess(s.declare(GroupProcess))
	return s
}

type declarer func(name string, value pflag.Value, usage string)

func (s *Settings) declare(group Group) declarer {
	return func(name string, value pflag.Value, usage string) {
		flag := s.flags.VarPF(value, name, "", usage)
		flag.Annotations = map[string][]string{groupAnnotation: {string(group)}}
		if value.Type() == "bool" {
			flag.NoOptDefVal = "true"
		}
	}
}

// Expose adds the flags of whole groups to a command's flags.
func (s *Settings) Expose(to *pflag.FlagSet, groups ...Group) {
	for _, group := range groups {
		s.flags.VisitAll(func(flag *pflag.Flag) {
			if GroupOf(flag) == group {
				to.AddFlag(flag)
			}
		})
	}
}

// ExposeNamed adds single flags to a command's flags.
func (s *Settings) ExposeNamed(to *pflag.FlagSet, names ...string) {
	for _, name := range names {
		to.AddFlag(s.flags.Lookup(name))
	}
}

func (s *Settings) declareListeners(add declarer) {
	add("listen", Address(&s.Listen), "the gateway's address; port 0 picks a free one")
	add("admin-listen", Address(&s.AdminListen), "the address of the probes, the metrics and the console")
	add("admin-tokens", Text(&s.AdminTokens, kindFile), "turn the console on, for lines of TOKEN NAME viewer|operator")
	add("api-listen", Address(&s.APIListen), "turn the key API on, at this address")
	add("api-tokens", Text(&s.APITokens, kindFile), "who may call the key API, in lines of TOKEN TENANT")
}

func (s *Settings) declareRecovery(add declarer) {
	add("reconcile", Text(&s.Reconcile, "URL"), "the service that is asked how a dead letter's attempt ended (default none)")
	add("events", Text(&s.Events, "URL"), "the service that is told of each dead letter, verdict, late result, conflict and resumed flow's end")
	add("reconcile-secret", Text(&s.ReconcileSecret.text, "SECRET"), "sign questions and events with this base64 secret, which a service off loopback needs")
	add("reconcile-secret-file", Text(&s.ReconcileSecret.file, kindFile), "a file with that secret")
	add("reconcile-rate", Rate(&s.Runner.ReconcileRate), "the most questions a second to each reconciler")
}

func (s *Settings) declareTimes(add declarer) {
	add("lease-ttl", Duration(&s.Runner.LeaseTTL, time.Second), "how long a dead process keeps its keys locked")
	add("max-execution", Duration(&s.MaxExecution, time.Millisecond), "when running work is cancelled and becomes a dead letter")
	add("wait", Duration(&s.Wait, 0), "how long a duplicate waits for the first request, and a new key for an absent upstream; 0 refuses them at once")
	add("retention", Duration(&s.Runner.Retention, time.Second), "how long responses replay")
	add("audit-retention", Duration(&s.Runner.AuditRetention, time.Second), "how long a record's key, tenant, endpoint and labels are kept, if longer than its response")
	add("hot-window", Duration(&s.Runner.HotWindow, time.Second), "how long finished records stay in etcd")
	add("header-timeout", Duration(&s.HeaderTimeout, time.Millisecond), "how long a caller may take over its TLS handshake, and over its headers")
	add("client-timeout", Duration(&s.ClientTimeout, time.Millisecond), "how long a caller may take to send a body or take a response; on an unprotected request, how long it may stall")
	add("idle-timeout", Duration(&s.IdleTimeout, time.Millisecond), "when a caller's idle connection is closed")
	add("drain-delay", Duration(&s.DrainDelay, 0), "how long to go on serving after SIGTERM, while load balancers notice /readyz")
	add("shutdown-timeout", Duration(&s.ShutdownTimeout, time.Millisecond), "how long open work may take after that (default the longest wait, max execution and listening for a late answer, plus 5s)")
}

func (s *Settings) declareLimits(add declarer) {
	add("max-body", Size(&s.MaxBody, 1, maxBodyLimit), "the largest protected request body, also once decompressed")
	add("max-buffered", Size(&s.MaxBuffered, 1, maxBufferedLimit), "the bytes held for all protected requests (default 256MiB, or 8 times --max-body)")
	add("max-header-bytes", Size(&s.MaxHeaderBytes, 1<<10, maxHeaderLimit), "the largest request line and headers")
	add("max-connections", Count(&s.MaxConnections, 1), "open connections to each listener; one more is closed at once")
	add("max-open", Count(&s.Runner.MaxOpen, 1), "unfinished attempts in this process")
	add("max-open-per-tenant", Count(&s.Runner.MaxOpenPerTenant, 1), "one tenant's share of them")
	add("max-waiters", Count(&s.Runner.MaxWaiters, 1), "waiting duplicates in this process")
	add("max-waiters-per-tenant", Count(&s.Runner.MaxWaitersPerTenant, 1), "one tenant's share of them")
}

func (s *Settings) declareProcess(add declarer) {
	add("region", Text(&s.Runner.Region, "NAME"), "a label for this process, in status and traces")
	add("upgrade", boolean(&s.Runner.Upgrade), "move a store of an earlier format on even while an earlier idem runs on it, which then refuses new keys")
	add("log-level", level(&s.LogLevel), "debug, info, warn or error")
	add("log-format", Choice(&s.LogFormat, "FORMAT", "text", "json"), "text or json, on standard error")
}
