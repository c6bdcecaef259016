package embedded

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"

	"github.com/idem/idem/store/record"
)

// A blank member is one with no data, and it can't tell a first start from a lost disk.
// Left to itself, etcd assumes a first start whenever no peer answers. The member would
// then vote again having forgotten its votes, and two such members would form a second,
// empty store. So a blank member asks its peers first, and starts etcd only if their
// answers show that it is founding the cluster or has been invited into it.

const (
	// blankHeader marks the answer of a peer that has no data either. It holds that
	// peer's list of peers.
	blankHeader   = "Idem-Blank-Member"
	meetPoll      = 50 * time.Millisecond
	meetTimeout   = 2 * time.Second
	maxMemberList = 1 << 20
)

var (
	// ErrWiped means that the cluster knows this member, whose directory is empty.
	ErrWiped = errors.New("this member has lost its data")
	// ErrNotMember means that the cluster has no such member.
	ErrNotMember = errors.New("not a member of the cluster")
)

// bootstrap is what etcd needs to start with no data.
type bootstrap struct {
	peers []Peer
	join  bool // as opposed to founding the cluster
}

// answer is what one peer said: an error, that it is blank, or its members.
type answer struct {
	peer      Peer
	err       error
	blankWith string
	members   []*membership.Member
}

// meetPeers waits until the peers' answers allow a blank member to start, or forbid it.
func meetPeers(ctx context.Context, cfg Config) (bootstrap, error) {
	stop, err := answerBlank(cfg)
	if err != nil {
		return bootstrap{}, err
	}
	defer stop()
	client, err := peerClient(cfg)
	if err != nil {
		return bootstrap{}, err
	}
	defer client.CloseIdleConnections()

	var waitingFor string
	for notice := time.Now().Add(meetTimeout); ; {
		start, missing, err := decide(cfg, askOthers(ctx, client, cfg))
		if err != nil || missing == "" {
			return start, err
		}
		if ctx.Err() == nil || waitingFor == "" {
			waitingFor = missing
		}
		if time.Now().After(notice) {
			notice = time.Now().Add(waitNotice)
			cfg.Logger.Warn("a member with no data starts only once its peers have answered", "waiting_for", waitingFor)
		}
		if err := sleep(ctx, meetPoll); err != nil {
			return start, fmt.Errorf("a member with no data starts only once its peers have answered; still waiting for %s: %w", waitingFor, err)
		}
	}
}

// answerBlank tells whoever asks on the peer port that this member has no data.
func answerBlank(cfg Config) (stop func(), err error) {
	info := cfg.TLS.info()
	listener, err := transport.NewListener(cfg.ListenPeer, cfg.self().url().Scheme, &info)
	if err != nil {
		return nil, fmt.Errorf("listen for peers: %w", err)
	}
	server := &http.Server{
		ReadHeaderTimeout: meetTimeout,
		ErrorLog:          log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set(blankHeader, formatPeers(cfg.Peers))
			w.WriteHeader(http.StatusServiceUnavailable)
		}),
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	return func() { _ = server.Close(); serving.Wait() }, nil
}

func peerClient(cfg Config) (*http.Client, error) {
	peers, err := transport.NewTransport(cfg.TLS.info(), meetTimeout)
	return &http.Client{Transport: peers, Timeout: meetTimeout}, err
}

func askOthers(ctx context.Context, client *http.Client, cfg Config) []answer {
	others := slices.DeleteFunc(slices.Clone(cfg.Peers), func(p Peer) bool { return p.Name == cfg.Name })
	answers := make([]answer, len(others))
	var asking sync.WaitGroup
	for i, p := range others {
		asking.Go(func() { answers[i] = ask(ctx, client, p) })
	}
	asking.Wait()
	return answers
}

func ask(ctx context.Context, client *http.Client, peer Peer) answer {
	a := answer{peer: peer}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, peer.URL+"/members", nil)
	if err != nil {
		a.err = err
		return a
	}
	resp, err := client.Do(req)
	if err != nil {
		a.err = errors.Unwrap(err)
		return a
	}
	defer resp.Body.Close()
	if a.blankWith = resp.Header.Get(blankHeader); a.blankWith != "" {
		return a
	}
	err = json.NewDecoder(io.LimitReader(resp.Body, maxMemberList)).Decode(&a.members)
	if err != nil || len(a.members) == 0 || slices.Contains(a.members, nil) {
		a.members, a.err = nil, fmt.Errorf("its answer (%s) is not a list of members", resp.Status)
	}
	return a
}

// decide returns how to start, or whom to wait for, or why the member may not start.
func decide(cfg Config, answers []answer) (start bootstrap, waitingFor string, err error) {
	self := cfg.self()
	var missing []string
	var listing []answer
	for _, a := range answers {
		switch {
		case a.err != nil:
			missing = append(missing, fmt.Sprintf("%s (%v)", a.peer.Name, a.err))
		case a.members != nil:
			listing = append(listing, a)
		case a.blankWith != formatPeers(cfg.Peers):
			return start, "", fmt.Errorf("%w: peer %s has the peers %q: give every member the same list", ErrConfig, a.peer.Name, a.blankWith)
		case a.peer.Name < self.Name:
			// Members that start etcd at the same moment time out waiting for each other, so the
			// founders of a cluster start in the order of their names.
			missing = append(missing, a.peer.Name+" (starts first)")
		}
	}

	var invited []answer
	for _, a := range listing {
		if m := memberAt(a.members, self.URL); m != nil && m.IsLearner && !hasServed(m) {
			invited = append(invited, a)
		}
	}
	for _, a := range listing {
		m := memberAt(a.members, self.URL)
		// A member that has served and is now blank has lost its data, unless it was removed
		// and invited again. A peer that lags may still list the removed one, which has
		// another id than the invitation and so does not count.
		if m != nil && hasServed(m) && (invited == nil || m.ID == memberAt(invited[0].members, self.URL).ID) {
			return start, "", fmt.Errorf("%w: the cluster knows %s=%s, but %q is empty; restore that directory, or %w",
				ErrWiped, self.Name, self.URL, cfg.Dir, record.ReplaceMember)
		}
	}
	if invited != nil {
		members := invited[0].members
		// An invitation must be used only once. A minority of the voters may not have heard
		// that it was, so a majority must still list it as unused.
		if voters := len(members) - 1; len(invited) <= voters/2 {
			return start, "a majority of the cluster to confirm this new member", nil
		}
		return bootstrap{peers: joinPeers(self, members), join: true}, "", nil
	}
	for _, a := range listing {
		if memberAt(a.members, self.URL) == nil {
			return start, "", fmt.Errorf("%s=%s is %w that %s belongs to: %w", self.Name, self.URL, ErrNotMember, a.peer.Name, record.AddMember)
		}
	}
	return bootstrap{peers: cfg.Peers}, strings.Join(missing, ", "), nil
}

func memberAt(members []*membership.Member, peerURL string) *membership.Member {
	for _, m := range members {
		if slices.Contains(m.PeerURLs, peerURL) {
			return m
		}
	}
	return nil
}

// hasServed reports whether a member has ever served. Each one publishes its client URL
// before it does.
func hasServed(m *membership.Member) bool { return len(m.ClientURLs) > 0 }

// joinPeers lists the cluster as it is now, which etcd demands of a new member.
func joinPeers(self Peer, members []*membership.Member) []Peer {
	peers := []Peer{self}
	for _, m := range members {
		for _, address := range m.PeerURLs {
			if address != self.URL {
				peers = append(peers, Peer{cmp.Or(m.Name, m.ID.String()), address})
			}
		}
	}
	return peers
}
