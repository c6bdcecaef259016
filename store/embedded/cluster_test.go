package embedded

import (
	"context"
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/client/pkg/v3/types"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest/testenv"
)

// clusterConfigs describes three members with mutual TLS.
func clusterConfigs(t *testing.T) []Config {
	var peers []Peer
	for _, name := range []string{"ap", "eu", "us"} {
		peers = append(peers, Peer{name, "https://" + testenv.FreeAddress(t)})
	}
	certs := t.TempDir()
	_, err := CreateCerts(certs, peers)
	require.NoError(t, err)
	configs := make([]Config, len(peers))
	for i, p := range peers {
		configs[i] = Config{Dir: t.TempDir(), Name: p.Name, Peers: peers, TLS: CertsIn(certs, p.Name), Logger: quiet}
	}
	return configs
}

func startAll(t *testing.T, configs []Config, policy upkeepPolicy) []*Member {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	members := make([]*Member, len(configs))
	var starting errgroup.Group
	for i, cfg := range configs {
		starting.Go(func() error {
			m, err := start(ctx, cfg, policy)
			if err == nil {
				members[i] = m
				t.Cleanup(func() { assert.NoError(t, m.Close()) })
			}
			return err
		})
	}
	require.NoError(t, starting.Wait())
	return members
}

func TestReplaceAMember(t *testing.T) {
	t.Parallel()
	configs := clusterConfigs(t)
	members := startAll(t, configs, defaultUpkeep)
	admin, lost := mustAttach(t, configs[0].Dir).Client(), configs[2]
	put(t, admin, "k", "v")

	_, err := AddMember(t.Context(), admin, lost.self())
	require.ErrorIs(t, err, record.RemoveMember)
	require.ErrorIs(t, RemoveMember(t.Context(), admin, "mars"), ErrNotMember)
	require.ErrorContains(t, RemoveMember(t.Context(), admin, "ap"), "can't remove itself")

	require.NoError(t, RemoveMember(t.Context(), admin, "us"))
	<-members[2].Done()
	require.ErrorIs(t, members[2].Err(), ErrStopped)
	require.NoError(t, members[2].Close())
	require.NoError(t, os.RemoveAll(lost.Dir))
	get(t, members[1].Client(), "k") // now both have applied the removal
	_, err = Start(t.Context(), lost)
	require.ErrorIs(t, err, ErrNotMember)

	for range 2 {
		peers, err := AddMember(t.Context(), admin, lost.self())
		require.NoError(t, err)
		assert.Equal(t, lost.Peers, peers)
	}
	list, err := admin.MemberList(t.Context())
	require.NoError(t, err)
	for _, m := range list.Members {
		assert.Equal(t, m.PeerURLs[0] == lost.self().URL, m.IsLearner)
	}

	replacement := mustStart(t, lost)
	assert.Equal(t, "v", get(t, replacement.Client(), "k"))
	require.NoError(t, members[1].Close())
	put(t, replacement.Client(), "k", "the replacement votes")
}

func TestMinorityServesOnlyLocalReads(t *testing.T) {
	t.Parallel()
	configs := clusterConfigs(t)
	members := startAll(t, configs, defaultUpkeep)
	left := members[0].Client()
	put(t, left, "k", "v")
	get(t, members[1].Client(), "k")

	t.Run("a peer needs a certificate", func(t *testing.T) {
		for _, info := range []transport.TLSInfo{{TrustedCAFile: configs[0].TLS.CA}, configs[1].TLS.info()} {
			peers, err := transport.NewTransport(info, patience)
			require.NoError(t, err)
			a := ask(t.Context(), &http.Client{Transport: peers}, configs[0].self())
			assert.Equal(t, info.CertFile != "", a.err == nil, "%v", a.err)
			peers.CloseIdleConnections()
		}
	})
	t.Run("a tool starts a stopped member", func(t *testing.T) {
		require.NoError(t, members[1].Close())
		tool := mustAttach(t, configs[1].Dir)
		assert.True(t, tool.Clustered())
		assert.Equal(t, "v", get(t, tool.Client(), "k"))
	})

	require.NoError(t, members[2].Close())
	testenv.Await(t, func() bool {
		ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(t.Context()), 100*time.Millisecond)
		defer cancel()
		_, err := left.Put(ctx, "other", "x")
		return errors.Is(err, rpctypes.ErrNoLeader)
	})

	resp, err := left.Get(t.Context(), "k", clientv3.WithSerializable())
	require.NoError(t, err)
	assert.Len(t, resp.Kvs, 1)

	t.Run("a member's data never starts alone", func(t *testing.T) {
		_, err := Start(t.Context(), Config{Dir: configs[2].Dir})
		require.ErrorIs(t, err, ErrConfig)
		assert.ErrorContains(t, err, "holds the data of cluster member us=")
	})
	t.Run("a wiped member never rejoins", func(t *testing.T) {
		require.NoError(t, os.RemoveAll(configs[2].Dir))
		_, err := Start(t.Context(), configs[2])
		require.ErrorIs(t, err, ErrWiped)
		assert.False(t, HasData(configs[2].Dir))
	})
}

// Two wiped members would be a quorum of a new, empty cluster.
func TestTwoBlankMembersWaitForTheThird(t *testing.T) {
	t.Parallel()
	configs := clusterConfigs(t)[:2]
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	logs, errs := make([]logBuffer, len(configs)), make(chan error, len(configs))
	for i, cfg := range configs {
		cfg.Logger = logs[i].logger(0)
		go func() {
			_, err := Start(ctx, cfg)
			errs <- err
		}()
	}
	testenv.Await(t, func() bool {
		return strings.Contains(logs[0].String(), "us (") && strings.Contains(logs[1].String(), "us (")
	})

	cancel()
	for _, cfg := range configs {
		assert.ErrorIs(t, <-errs, context.Canceled)
		assert.False(t, HasData(cfg.Dir))
	}
}

func TestDecide(t *testing.T) {
	a, b, c := Peer{"a", "http://a:1"}, Peer{"b", "http://b:1"}, Peer{"c", "http://c:1"}
	cfg := Config{Name: "b", Peers: []Peer{a, b, c}}
	member := func(p Peer, id types.ID, learner, served bool) *membership.Member {
		m := &membership.Member{ID: id, RaftAttributes: membership.RaftAttributes{PeerURLs: []string{p.URL}, IsLearner: learner}}
		if served {
			m.Name, m.ClientURLs = p.Name, []string{"unix://etcd.sock"}
		}
		return m
	}
	lists := func(p Peer, self ...*membership.Member) answer {
		return answer{peer: p, members: append(self, member(a, 1, false, true), member(c, 3, false, true))}
	}
	blank := func(p Peer) answer { return answer{peer: p, blankWith: formatPeers(cfg.Peers)} }
	silent := answer{peer: c, err: os.ErrDeadlineExceeded}
	founder, veteran := member(b, 2, false, false), member(b, 2, false, true)
	invited, joined := member(b, 4, true, false), member(b, 4, false, true)

	for name, test := range map[string]struct {
		answers    []answer
		join, wait bool
		err        error
	}{
		"founds in its turn":           {answers: []answer{lists(a, founder), blank(c)}},
		"waits for its turn":           {answers: []answer{blank(a), blank(c)}, wait: true},
		"waits for every founder":      {answers: []answer{lists(a, founder), silent}, wait: true},
		"other list of peers":          {answers: []answer{{peer: a, blankWith: "a=http://a:1"}, silent}, err: ErrConfig},
		"wiped":                        {answers: []answer{lists(a, veteran), silent}, err: ErrWiped},
		"wiped along with another":     {answers: []answer{blank(a), lists(c, veteran)}, err: ErrWiped},
		"wiped, unknown to a laggard":  {answers: []answer{lists(a, founder), lists(c, veteran)}, err: ErrWiped},
		"removed":                      {answers: []answer{lists(a), lists(c)}, err: ErrNotMember},
		"invited":                      {answers: []answer{lists(a, invited), lists(c, invited)}, join: true},
		"invited, unknown to a peer":   {answers: []answer{lists(a, invited), lists(c, veteran)}, wait: true},
		"invited by a minority":        {answers: []answer{lists(a, invited), silent}, wait: true},
		"wiped after using the invite": {answers: []answer{lists(a, invited), lists(c, joined)}, err: ErrWiped},
	} {
		start, waitingFor, err := decide(cfg, test.answers)
		assert.ErrorIs(t, err, test.err, name)
		assert.Equal(t, test.wait, waitingFor != "", name)
		assert.Equal(t, test.join, start.join, name)
	}
}
