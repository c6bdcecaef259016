// Package story plays and narrates `idem demo`: a customer, the gateway, and a ledger
// that crashes.
package story

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/demo"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/server/tenant"
	"github.com/idem/idem/store"
)

const (
	anyLoopbackPort = "127.0.0.1:0"
	headerTimeout   = 10 * time.Second
	// drainTimeout is how long requests in flight get when the demo ends.
	drainTimeout = 5 * time.Second
)

// Config says where the demo listens and speaks.
type Config struct {
	// Listener is the gateway's, and Run closes it.
	Listener net.Listener
	// Out gets the narration.
	Out io.Writer
	// Serve keeps the gateway up after the narration, until the context ends.
	Serve bool
}

// Run puts the gateway in front of the ledger, plays a customer who clicks twice,
// changes an amount, retries and meets crashes, and tells what the ledger holds. Then it
// crashes a checkout, whose flow it registers with the runner. It returns an error if any of
// that goes otherwise than it says. Each run uses new keys. The runner's store needs the
// ledger's Reconciler.
func Run(ctx context.Context, runner *store.Runner, ledger *demo.Ledger, config Config) error {
	defer config.Listener.Close()
	private, err := net.Listen("tcp", anyLoopbackPort)
	if err != nil {
		return err
	}
	upstream := &crashing{ledger: ledger}
	stopUpstream, upstreamFailed := serve(private, upstream, runner.Logger())
	defer stopUpstream()

	rules, err := tenant.New("single", tenant.Config{})
	if err != nil {
		return err
	}
	front, err := gateway.New(runner, rules.Main(), gateway.Config{
		Upstream: "http://" + private.Addr().String(),
		Server:   server.Config{Routes: []server.Route{{Pattern: demo.ChargeRoute().Pattern, Reconciler: ledger.Reconciler().Name}}},
	})
	if err != nil {
		return err
	}
	stopGateway, gatewayFailed := serve(config.Listener, front, runner.Logger())
	defer stopGateway()

	s := &story{
		out: config.Out, url: baseURL(config.Listener), run: strings.ToLower(rand.Text()[:10]),
		client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}},
		runner: runner, store: runner.Store(), ledger: ledger, upstream: upstream,
	}
	if err := s.tell(ctx); err != nil {
		return fmt.Errorf("the demo went wrong: %w", err)
	}
	s.invite(config.Serve)
	if !config.Serve {
		return nil
	}
	select {
	case <-ctx.Done():
	case err = <-gatewayFailed:
	case err = <-upstreamFailed:
	}
	return err
}

// baseURL names loopback for a listener on every interface.
func baseURL(listener net.Listener) string {
	if address, ok := listener.Addr().(*net.TCPAddr); ok && address.IP.IsUnspecified() {
		return fmt.Sprintf("http://127.0.0.1:%d", address.Port)
	}
	return "http://" + listener.Addr().String()
}

func serve(listener net.Listener, handler http.Handler, logger *slog.Logger) (stop func(), failed <-chan error) {
	s := &http.Server{Handler: handler, ReadHeaderTimeout: headerTimeout, ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn)}
	ended := make(chan error, 1)
	go func() { ended <- s.Serve(listener) }()
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		if errors.Is(s.Shutdown(ctx), context.DeadlineExceeded) {
			s.Close()
		}
	}, ended
}
