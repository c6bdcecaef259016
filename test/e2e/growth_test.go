package e2e

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

// shoppers pay at a steady pace with Stripe's SDK, through a balancer.
type shoppers struct {
	t   *testing.T
	sdk *stripe.Client
	// stop returns once every payment has its answer.
	stop func()
	turn atomic.Int64

	mu       sync.Mutex
	gateways []string
	// tries counts each key's requests, and paid has each key's charge.
	tries map[string]int
	paid  map[string]string
}

func startShoppers(t *testing.T, gateway string) *shoppers {
	const (
		pace = 25 * time.Millisecond
		// The SDK's default is 2, which a restart on a busy machine can outlast.
		retries = 20
		maxOpen = 200
	)
	s := &shoppers{t: t, gateways: []string{gateway}, tries: map[string]int{}, paid: map[string]string{}}
	s.sdk = stripe.NewClient(apiKey, stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL: &gateway, HTTPClient: &http.Client{Transport: s, Timeout: proc.Patience}, MaxNetworkRetries: stripe.Int64(retries),
		EnableTelemetry: new(false), LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	})))
	running, end := context.WithCancel(context.Background())
	var payments sync.WaitGroup
	payments.Go(func() {
		open := make(chan struct{}, maxOpen)
		for ticks := time.Tick(pace); running.Err() == nil; <-ticks {
			open <- struct{}{}
			payments.Go(func() { s.pay(stripe.NewIdempotencyKey()); <-open })
		}
	})
	s.stop = func() { end(); payments.Wait() }
	t.Cleanup(s.stop)
	return s
}

// RoundTrip is the balancer. It takes the gateways in turn, and retries nothing.
func (s *shoppers) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	s.mu.Lock()
	req.URL.Host = strings.TrimPrefix(s.gateways[int(s.turn.Add(1))%len(s.gateways)], "http://")
	s.tries[req.Header.Get("Idempotency-Key")]++
	s.mu.Unlock()
	return plainClient.Transport.RoundTrip(req)
}

func (s *shoppers) charge(key string) (*stripe.Charge, error) {
	params := &stripe.ChargeCreateParams{Amount: stripe.Int64(2500), Currency: stripe.String("usd")}
	params.SetIdempotencyKey(key)
	return s.sdk.V1Charges.Create(s.t.Context(), params)
}

func (s *shoppers) pay(key string) {
	charge, err := s.charge(key)
	if s.t.Context().Err() == nil && assert.NoError(s.t, err, "a payment failed") {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.paid[key] = charge.ID
	}
}

func (s *shoppers) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.paid)
}

// goOn waits for some more payments.
func (s *shoppers) goOn(after string) {
	s.t.Helper()
	want := s.count() + 20
	testenv.Await(s.t, func() bool { return s.count() >= want }, "payments after "+after)
}

func (s *shoppers) use(gateways ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gateways = gateways
}

// killHalfway starts a process that copies the archive, and kills it when it has copied the
// receipts and waits to write the log.
func killHalfway(t *testing.T, database string, command proc.Command) {
	t.Helper()
	db, err := sqlconn.Open(database)
	require.NoError(t, err)
	defer db.Close()
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = tx.Exec("LOCK TABLE idem_default.log IN SHARE MODE")
	require.NoError(t, err)
	p := command.Start(t)
	pgtest.Await(t, database, "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
	p.Kill()
	require.NoError(t, tx.Rollback())
}

// deadLetter leaves a dead letter, and returns once the archive has its log entry.
func deadLetter(t *testing.T, gateway, key string, where ...string) {
	t.Helper()
	require.Equal(t, http.StatusInternalServerError, pay(gateway, key).status)
	revision := decode[store.Status](t, idem(t, append([]string{"status", "-o", "json"}, where...)...)).Revision
	pay(gateway, "after-"+key)
	testenv.Await(t, func() bool {
		return decode[store.Status](t, idem(t, append([]string{"status", "-o", "json"}, where...)...)).Archive.CopiedThrough > revision
	}, "the archive to have the dead letter")
}

func TestALoneServerGrowsUnderLoad(t *testing.T) {
	t.Parallel()
	b, root, database := newBank(t), t.TempDir(), pgtest.Database(t)
	dir := func(name string) string { return filepath.Join(root, name) }
	configure := func(routes string) {
		require.NoError(t, os.WriteFile(dir("idem.yaml"), []byte("hot-window: 1s\nroutes:\n"+routes), 0o600))
	}
	configure("  - match: POST /v1/charges\n")
	common, listen := b.flags("--config", dir("idem.yaml")), []string{"--listen", testenv.FreeAddress(t)}
	serve := func(flags ...[]string) *proc.Process {
		return proc.Serve(t, slices.Concat(common, slices.Concat(flags...))...)
	}
	data := func(name string) []string { return []string{"--data-dir", dir(name)} }

	us := serve(data("us"), listen)
	load := startShoppers(t, us.Gateway)
	load.goOn("the start")

	configure("  - match: POST /v1/charges\n  - match: POST /v1/refunds\n")
	us.Signal(t, syscall.SIGHUP)
	us.AwaitLog(t, `msg\W+reloaded`)
	load.goOn("the reload")

	// The move is killed halfway, and run again.
	move := proc.Command{Args: append([]string{"archive", "move", "--archive", database}, data("us")...)}
	require.Zero(t, move.Run(t).Code)
	deadLetter(t, us.Gateway, "broken", data("us")...)
	killHalfway(t, database, move)
	load.goOn("the move was killed")
	require.Contains(t, idem(t, move.Args...), "restart its server")

	urls, ports := map[string]string{}, map[string]string{}
	var all, endpoints []string
	for _, name := range []string{"us", "eu", "ap"} {
		urls[name], ports[name] = name+"=https://"+testenv.FreeAddress(t), testenv.FreeAddress(t)
		all, endpoints = append(all, urls[name]), append(endpoints, "https://"+ports[name])
	}
	peers := strings.Join(all, ",")
	idem(t, "cluster", "certs", "--dir", dir("certs"), "--peers", peers, "--gateways", "web-1,web-2")
	member := func(name string) []string {
		return append(data(name), "--archive", database, "--name", name, "--peers", peers, "--peer-certs", dir("certs"), "--etcd-listen", ports[name])
	}

	// This is the one restart.
	us.Stop(t)
	us = serve(member("us"), listen)
	require.Contains(t, us.Log(), "the archive has moved")
	load.goOn("the restart")

	gateways := []string{us.Gateway}
	join := func(name string, flags []string) *proc.Process {
		p := serve(flags)
		gateways = append(gateways, p.Gateway)
		load.use(gateways...)
		load.goOn(name + " joined")
		return p
	}
	for _, name := range []string{"eu", "ap"} {
		idem(t, append([]string{"cluster", "add", urls[name]}, data("us")...)...)
		join(name, member(name))
	}
	var outside []string
	for _, name := range []string{"web-1", "web-2"} {
		outside = []string{
			"--etcd", strings.Join(endpoints, ","), "--namespace", "default", "--archive", database,
			"--etcd-cacert", dir("certs/ca.pem"), "--etcd-cert", dir("certs/" + name + ".pem"), "--etcd-key", dir("certs/" + name + "-key.pem"),
		}
		join(name, outside)
	}
	load.stop()
	t.Logf("%d payments, and at most %d requests for one", load.count(), load.mostTries())

	status := decode[store.Status](t, idem(t, append([]string{"status", "-o", "json"}, outside...)...))
	require.Len(t, status.Members, 3)
	for _, m := range status.Members {
		require.False(t, m.Learner, m.Name)
	}
	require.Len(t, status.Owners, 5)
	require.Equal(t, 1, status.DeadLetters)

	// The first server and its file are no longer needed, and only PostgreSQL has the keys.
	awaitArchived(t, outside...)
	us.Stop(t)
	load.use(gateways[1:]...)
	var replays errgroup.Group
	replays.SetLimit(16)
	for key, id := range load.paid {
		replays.Go(func() error {
			again, err := load.charge(key)
			if err == nil {
				assert.Equal(t, "ch_"+key+"_1", id)
				assert.Equal(t, id, again.ID)
				assert.Equal(t, "true", again.LastResponse.Header.Get("Idempotent-Replayed"), key)
			}
			return err
		})
	}
	require.NoError(t, replays.Wait())
	requireProblem(t, "OUTCOME_UNKNOWN", pay(gateways[4], "broken"))
	for key := range load.tries {
		require.Equal(t, 1, b.count(key), key)
	}
	require.Equal(t, 1, b.count("broken"))
}

func (s *shoppers) mostTries() (most int) {
	for _, n := range s.tries {
		most = max(most, n)
	}
	return most
}

func TestAServerThatIsKilledWhileItFinishesAMoveCanGoEitherWay(t *testing.T) {
	t.Parallel()
	b, database, data := newBank(t), pgtest.Database(t), []string{"--data-dir", t.TempDir()}
	old := b.flags(append(data, "--hot-window", "1s")...)
	peers := "us=http://" + testenv.FreeAddress(t) + ",eu=http://" + testenv.FreeAddress(t)
	moved := slices.Concat(old, []string{"--archive", database, "--name", "us", "--peers", peers, "--insecure-peers"})
	server := proc.Serve(t, old...)
	pay(server.Gateway, "first")
	require.Contains(t, proc.Run(t, append([]string{"archive", "move"}, data...)...).Stderr, "--archive: give the postgres:// URL")
	idem(t, append([]string{"archive", "move", "--archive", database}, data...)...)
	deadLetter(t, server.Gateway, "broken", data...)
	server.Stop(t)

	killHalfway(t, database, proc.ServeCommand(moved...))
	server = proc.Serve(t, old...)
	require.Equal(t, charge("second", false), pay(server.Gateway, "second"))
	awaitArchived(t, data...)
	reopen := proc.Run(t, append([]string{"reopen", "--archive", database}, data...)...)
	require.Equal(t, 1, reopen.Code)
	require.Contains(t, reopen.Stderr, "has not finished its move")
	server.Stop(t)

	server = proc.Serve(t, moved...)
	for _, key := range []string{"first", "after-broken", "second"} {
		require.Equal(t, charge(key, true), pay(server.Gateway, key))
	}
	require.Contains(t, idem(t, append([]string{"archive", "move", "--archive", database}, data...)...), "already")
	server.Stop(t)
	requireRefusal(t, "has moved from this archive to another: pass its postgres:// URL in --archive", old...)
}
