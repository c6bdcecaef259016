package gateway

import (
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/outage"
	"github.com/idem/idem/store"
)

// State is server.State for a gateway. It also has what is known of the upstream, for as long
// as that keeps its URL.
type State struct {
	server   server.State
	loop     loopMark
	upstream *upstream
}

// upstream is watched by all the gateways that send to it in turn, with the latest one's probe.
type upstream struct {
	url    string
	watch  *outage.Watch
	prober atomic.Pointer[prober]
}

// upstreamAt returns the state's upstream, or else a new one that has no prober yet.
func (s *State) upstreamAt(url string, log *slog.Logger) *upstream {
	if s.upstream != nil && s.upstream.url == url {
		return s.upstream
	}
	u := &upstream{url: url}
	u.watch = outage.New(outage.Config{Probe: func(ctx context.Context) error { return u.prober.Load().probe(ctx) }, Logger: log})
	return u
}

// ValidateOn is server.Config.ValidateOn for a gateway.
func (c Config) ValidateOn(runner *store.Runner, tenant server.TenantFunc) error {
	if c.State != nil {
		c.Server.State = &c.State.server
	}
	return c.Server.ValidateOn(runner, tenant)
}
