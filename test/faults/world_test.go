//go:build unix

package faults

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/server/demo"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/netfault"
	"github.com/idem/idem/test/overlay"
)

// The archive's primary is in the first region.
var regionNames = [...]string{"us", "eu", "ap"}

const (
	regions = len(regionNames)
	// stateless is the number of a fourth instance, which reaches the three members
	// with --etcd. Only there can a reply from etcd get lost on its way.
	stateless = regions

	// The bank serves both transfers and payouts. Only payouts have tenants.
	ledgerPath, bankPath, payoutPath = "/v1/charges", "/v1/transfers", "/v1/payouts"
	authPath                         = "/whoami"
)

var quiet = slog.New(slog.DiscardHandler)

// layout is what differs between worlds.
type layout struct {
	patches []overlay.Patch
	// flags are added to each instance's.
	flags []string
	// delay is that of each link between regions, one way.
	delay    time.Duration
	postgres []pgtest.Option
}

// hurried makes leases lapse, dead letters settle and records leave etcd within seconds.
var hurried = []string{"--lease-ttl", leaseTTL.String(), "--hot-window", "1s", "--max-execution", "3s", "--wait", "1s"}

const leaseTTL = 2 * time.Second

// world is three regions, each with an idem instance that carries an etcd member and
// with a PostgreSQL node, and a stateless instance, in front of one upstream.
type world struct {
	layout
	instances [regions + 1]*instance
	postgres  [regions]*pgtest.Server
	// clients reach each member directly, whatever the links do.
	clients [regions]*clientv3.Client
	// links[a][b] carries what region a sends to region b.
	links [regions][regions]netfault.Link
	// requests and replies are between the stateless instance and each member.
	requests, replies [regions]netfault.Link
	// replication carries the primary's log to each region's replica.
	replication [regions]netfault.Link

	archiveURL, ledgerURL, upstream string
	bank                            *bank
	// lastScoping is the index of the one dealt last, and rescopings counts the changes.
	lastScoping, rescopings int
}

func newWorld(t testing.TB, l layout) *world {
	w := &world{layout: l, bank: newBank()}
	w.heal()
	w.postgres[0] = pgtest.Start(t, l.postgres...)
	w.archiveURL = w.postgres[0].NewDatabase(t)
	for r := 1; r < regions; r++ {
		w.postgres[r] = w.startReplica(t, r)
	}
	binary := build(t, l.patches)
	w.upstream = w.startUpstream(t)

	for i, name := range append(regionNames[:], "stateless") {
		in := newInstance(t, name, binary)
		in.addFlags("--upstream", w.upstream, "--reconcile", w.upstream+"/reconcile", "--sqltx", w.ledgerURL)
		w.configure(t, in, &scopings[0])
		in.serveKeyAPI(t)
		in.addFlags(l.flags...)
		w.instances[i] = in
	}
	w.wireRegions(t)
	w.wireStateless(t)
	for _, in := range w.instances[:regions] {
		in.launch()
	}
	for _, in := range w.instances[:regions] {
		in.awaitReady(t)
	}
	w.instances[stateless].start(t)
	return w
}

// startUpstream serves the demo ledger, the bank and the auth service. No fault touches them: they
// are the witnesses.
func (w *world) startUpstream(t testing.TB) string {
	w.ledgerURL = pgtest.Database(t)
	ledger, err := demo.OpenLedger(t.Context(), w.ledgerURL, quiet)
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.Handle(ledgerPath, ledger)
	mux.HandleFunc(bankPath, w.bank.transfer)
	mux.HandleFunc(payoutPath, w.bank.transfer)
	mux.HandleFunc(authPath, whoAmI)
	mux.HandleFunc("/reconcile", w.bank.reconcile)
	server := httptest.NewServer(mux)
	t.Cleanup(func() {
		server.Close()
		require.NoError(t, ledger.Close())
	})
	return server.URL
}

// wireRegions sends all that crosses regions over the links.
func (w *world) wireRegions(t testing.TB) {
	var peers []embedded.Peer
	var pairs, listen []string
	for _, name := range regionNames {
		// Only the tunnels know these hosts. Go would bypass a proxy for 127.0.0.1.
		peers = append(peers, embedded.Peer{Name: name, URL: "https://" + name + ".localhost:2380"})
		pairs, listen = append(pairs, name+"="+peers[len(peers)-1].URL), append(listen, testenv.FreeAddress(t))
	}
	certs := t.TempDir()
	_, err := embedded.CreateCerts(certs, peers)
	require.NoError(t, err)

	for r, in := range w.instances[:regions] {
		toPeers := map[string]netfault.Route{}
		for to, peer := range peers {
			toPeers[strings.TrimPrefix(peer.URL, "https://")] = w.route(r, to, listen[to])
		}
		in.command.Env = append(in.command.Env, "NO_PROXY=", "no_proxy=", "HTTPS_PROXY=http://"+netfault.Tunnel(t, toPeers))
		in.addFlags("--data-dir", in.path("data"), "--name", in.name, "--peers", strings.Join(pairs, ","),
			"--peer-listen", listen[r], "--peer-certs", certs, "--archive", w.primaryFrom(t, r))
		if r > 0 {
			in.addFlags("--archive-read", w.postgres[r].URLFor(t, w.archiveURL))
		}
		w.clients[r], err = embedded.Dial(in.path("data"))
		require.NoError(t, err)
		t.Cleanup(func() { _ = w.clients[r].Close() })
	}
}

func (w *world) wireStateless(t testing.TB) {
	var endpoints []string
	for r, member := range w.instances[:regions] {
		socket := filepath.Join(member.path("data"), "etcd.sock")
		endpoints = append(endpoints, "http://"+netfault.Proxy(t, netfault.Route{Network: "unix", Address: socket, Out: &w.requests[r], Back: &w.replies[r]}))
	}
	in := w.instances[stateless]
	in.addFlags("--etcd", strings.Join(endpoints, ","), "--namespace", store.DefaultNamespace,
		"--archive", w.archiveURL, "--archive-read", w.postgres[1].URLFor(t, w.archiveURL))
}

func (w *world) route(from, to int, address string) netfault.Route {
	return netfault.Route{Network: "tcp", Address: address, Out: &w.links[from][to], Back: &w.links[to][from]}
}

func (w *world) primaryFrom(t testing.TB, region int) string {
	if region == 0 {
		return w.archiveURL
	}
	u, err := url.Parse(w.archiveURL)
	require.NoError(t, err)
	u.Host = netfault.Proxy(t, w.route(region, 0, u.Host))
	return u.String()
}

// stall turns each link for which cut is true into a black hole, and heals the others.
func (w *world) stall(cut func(from, to int) bool) {
	for from := range regions {
		for to := range regions {
			w.links[from][to].Set(netfault.Fault{Delay: w.delay, Stall: cut(from, to)})
		}
	}
}

func (w *world) heal() { w.stall(func(_, _ int) bool { return false }) }

func (w *world) isolate(region int) {
	w.stall(func(from, to int) bool { return from == region || to == region })
}

func (w *world) status(region int) (*clientv3.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return w.clients[region].Status(ctx, w.clients[region].Endpoints()[0])
}

func (w *world) leader(t testing.TB) (region int) {
	testenv.Await(t, func() bool {
		region = (region + 1) % regions
		status, err := w.status(region)
		return err == nil && status.Leader == status.Header.MemberId
	}, "a leader")
	return region
}

func (w *world) moveLeader(t testing.TB, to int) {
	testenv.Await(t, func() bool {
		from := w.leader(t)
		if target, err := w.status(to); err == nil && from != to {
			_, _ = w.clients[from].MoveLeader(t.Context(), target.Header.MemberId)
		}
		return from == to
	}, fmt.Sprint(regionNames[to], " to lead"))
}

func (w *world) awaitQuorum(t testing.TB) {
	for _, in := range w.instances {
		testenv.Await(t, func() bool {
			require.True(t, in.running(), "%s exited by itself", in.name)
			return in.answers("/quorumz")
		}, in.name+" to have a quorum")
	}
}

// open returns the store as a program in that region would see it.
func (w *world) open(t testing.TB, region int) *store.Store {
	connect := func(url string) store.Archive {
		db, err := archive.OpenPostgres(url, store.DefaultNamespace)
		require.NoError(t, err)
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
	cfg := store.Config{Logger: quiet}
	if region > 0 {
		cfg.Replica = connect(w.postgres[region].URLFor(t, w.archiveURL))
	}
	s, err := store.Open(t.Context(), w.clients[region], connect(w.primaryFrom(t, region)), cfg)
	require.NoError(t, err)
	return s
}
