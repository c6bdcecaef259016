package embedded

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/idem/idem/store/record"
)

// To etcd, a lone server is a cluster of one whose peer URL nobody can reach. So it grows by
// starting with a real URL, and inviting others. Until it has, it can also go back.

// maxGrowthCheck bounds the question to the peers of a server that grows, since payments wait.
const maxGrowthCheck = time.Second

// checkSuccession returns why a directory that last ran as old can't run as c. etcd would take
// the membership from its log and ignore the new settings without a word.
func checkSuccession(ctx context.Context, old, c Config) error {
	if old.self() == c.self() {
		return nil
	}
	alone, err := alwaysAlone(c.Dir)
	switch {
	case err != nil:
		return err
	case alone && c.clustered():
		return checkGrowth(ctx, c)
	case alone || !old.clustered():
		// A member that crashed just after an invitation may have been started as a lone server.
		return nil
	}
	return fmt.Errorf("%w: %q holds the data of %s, not of %s: start that one as before, or %w",
		ErrConfig, c.Dir, old.describe(), c.describe(), record.UseAnotherDir)
}

// checkGrowth keeps a server that has been alone from ever serving beside a cluster of its peers.
func checkGrowth(ctx context.Context, c Config) error {
	if len(c.Peers) == 1 {
		// If it grew and then lost its disk, it would have nobody to ask, and found a second cluster.
		return fmt.Errorf("%w: %q holds the data of a lone server, and it is the only peer: %w", ErrConfig, c.Dir, record.ListFuturePeers)
	}
	client, err := peerClient(c)
	if err != nil {
		return err
	}
	defer client.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(ctx, maxGrowthCheck)
	defer cancel()
	for _, a := range askOthers(ctx, client, c) {
		if a.members != nil {
			return fmt.Errorf("%w: %q holds the data of a lone server, and peer %s has a cluster of its own: to join that, %w",
				ErrConfig, c.Dir, a.peer.Name, record.UseAnotherDir)
		}
	}
	return nil
}

// alwaysAlone reports whether a stopped member's cluster has never had another member.
func alwaysAlone(dir string) (alone bool, err error) {
	err = viewDatabase(datadir.ToBackendFileName(filepath.Join(dir, etcdDir)), func(tx *bbolt.Tx) {
		members, removed := tx.Bucket(schema.Members.Name()), tx.Bucket(schema.MembersRemoved.Name())
		alone = members != nil && members.Stats().KeyN == 1 && (removed == nil || removed.Stats().KeyN == 0)
	})
	return alone, err
}

// advertise puts this member's URL in the membership, where one that was alone has another.
// It runs at every start, so one that is cut short is made up for.
func (m *Member) advertise(ctx context.Context) error {
	server, url := m.etcd.Server, m.cfg.self().URL
	members := server.Cluster().Members()
	if !m.cfg.clustered() || len(members) != 1 || slices.Contains(members[0].PeerURLs, url) {
		return nil
	}
	if err := reconfigure(ctx, m.client, func(ctx context.Context, _ []*pb.Member) error {
		_, err := m.client.MemberUpdate(ctx, uint64(server.MemberID()), []string{url})
		return err
	}); err != nil {
		return fmt.Errorf("give this member the URL %s: %w", url, err)
	}
	m.cfg.Logger.Info("this server is now a cluster of one", "member", m.cfg.Name, "next", record.InviteMembers)
	return nil
}

func (c Config) describe() string {
	if !c.clustered() {
		return "a lone server"
	}
	return fmt.Sprintf("cluster member %s=%s", c.Name, c.self().URL)
}
