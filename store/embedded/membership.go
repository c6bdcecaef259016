package embedded

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/record"
)

// maxReconfigure bounds a change of members. etcd refuses one until a quorum has
// been connected for 5 s.
const maxReconfigure = 20 * time.Second

// AddMember invites a member into client's cluster, and returns the peers to start
// it with, on an empty directory. It joins as a learner, so that a mistake here can't
// cost the quorum, and is promoted once it has caught up. Repeating the call is harmless.
func AddMember(ctx context.Context, client *clientv3.Client, peer Peer) ([]Peer, error) {
	peer, err := peer.canonical()
	if err != nil {
		return nil, err
	}
	var peers []Peer
	err = reconfigure(ctx, client, func(ctx context.Context, members []*pb.Member) error {
		peers = []Peer{peer}
		invited := false
		for _, m := range members {
			other := peerOf(m)
			switch {
			case other.url().Scheme == "unix":
				return fmt.Errorf("%w: a lone server has no URL for its peers: %w", ErrConfig, record.RestartAsMember)
			case other.URL == peer.URL && m.IsLearner && m.Name == "":
				invited = true
			case other.URL == peer.URL || other.Name == peer.Name:
				return fmt.Errorf("%w: the cluster has %s=%s already: to replace it, %w", ErrConfig, other.Name, other.URL, record.RemoveMember)
			case m.IsLearner:
				return fmt.Errorf("%w: the member %s=%s has not joined yet: start it, or %w", ErrConfig, other.Name, other.URL, record.RemoveMember)
			case other.url().Scheme != peer.url().Scheme:
				return fmt.Errorf("%w: this cluster's peer URLs start with %s://", ErrConfig, other.url().Scheme)
			default:
				peers = append(peers, other)
			}
		}
		if invited {
			return nil
		}
		_, err := client.MemberAddAsLearner(ctx, []string{peer.URL})
		return err
	})
	if err != nil {
		return nil, err
	}
	return canonicalPeers(peers, peer.url().Scheme == "http")
}

// RemoveMember takes a member out of client's cluster for good. member is its name,
// its peer URL or its id in hex. An unknown one is ErrNotMember.
func RemoveMember(ctx context.Context, client *clientv3.Client, member string) error {
	tried := false
	return reconfigure(ctx, client, func(ctx context.Context, members []*pb.Member) error {
		i := slices.IndexFunc(members, func(m *pb.Member) bool {
			return member != "" && (m.Name == member || slices.Contains(m.PeerURLs, member) || strconv.FormatUint(m.ID, 16) == member)
		})
		switch {
		case i < 0 && tried:
			return nil
		case i < 0:
			names := make([]string, len(members))
			for i, m := range members {
				names[i] = peerOf(m).Name
			}
			return fmt.Errorf("%q is %w, which has %s", member, ErrNotMember, strings.Join(names, ", "))
		case len(members) == 1:
			return fmt.Errorf("%w: %s is the only member", ErrConfig, member)
		}
		status, err := client.Status(ctx, client.Endpoints()[0])
		if err != nil {
			return err
		}
		if status.Header.MemberId == members[i].ID {
			// A member stops as soon as it is removed, so it could not report whether its own
			// removal had worked.
			return fmt.Errorf("%w: %s can't remove itself: run this on another member", ErrConfig, member)
		}
		tried = true
		_, err = client.MemberRemove(ctx, members[i].ID)
		return err
	})
}

// peerOf names a member by its id until it has started.
func peerOf(m *pb.Member) Peer {
	if m.Name == "" {
		return Peer{strconv.FormatUint(m.ID, 16), m.PeerURLs[0]}
	}
	return Peer{m.Name, m.PeerURLs[0]}
}

// reconfigure repeats change, on a fresh list of members, while the cluster is unsettled.
func reconfigure(ctx context.Context, client *clientv3.Client, change func(context.Context, []*pb.Member) error) error {
	ctx, cancel := context.WithTimeout(ctx, maxReconfigure)
	defer cancel()
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		list, err := client.MemberList(ctx)
		if err == nil {
			err = change(ctx, list.Members)
		}
		var etcdErr rpctypes.EtcdError
		if err != nil && !errors.As(err, &etcdErr) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(250*time.Millisecond)))
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the cluster needs a healthy quorum both before and after this change: %w", err)
	}
	return err
}
