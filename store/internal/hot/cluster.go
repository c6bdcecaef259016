package hot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// ErrSpaceHidden means that this etcd user may not read etcd's size.
var ErrSpaceHidden = rpctypes.ErrPermissionDenied

// noQuota stands in for the quota of an etcd that has it turned off, and reports a negative one.
const noQuota = 1 << 50

// oldestSafeRelease is the first etcd without a known way to lose an acknowledged write. Up
// to 3.5.2 a crash under load could, up to 3.5.4 a crash of a lone member, and up to 3.5.5
// a crash during defragmentation.
var oldestSafeRelease = []int{3, 5, 6}

// Cluster tells about etcd itself.
type Cluster struct {
	*conn
	quota int64
}

// Space is one member's use of its quota, in bytes.
type Space struct {
	// Size is the file's, and InUse leaves out its free pages.
	Size, InUse, Quota int64
	// Alarm tells that etcd has stopped taking writes.
	Alarm bool
}

// Quorum returns nil if a majority of the members can be reached.
func (c Cluster) Quorum(ctx context.Context) error {
	_, err := c.txn(ctx, nil, txn.Get(c.keys.meta))
	return state.Unavailable(err)
}

// RefuseUnsafeRelease fails if the member in use runs a release that can lose a claim. One
// that does not tell its release passes.
func (c Cluster) RefuseUnsafeRelease(ctx context.Context) error {
	release := make([]int, 3)
	if status, err := c.memberStatus(ctx); err == nil {
		_, err := fmt.Sscanf(status.Version, "%d.%d.%d", &release[0], &release[1], &release[2])
		if err == nil && slices.Compare(release, oldestSafeRelease) < 0 {
			return fmt.Errorf("etcd %d.%d.%d can lose a write that it has acknowledged, so a key could run twice: upgrade it to 3.5.6 or later",
				release[0], release[1], release[2])
		}
	}
	return nil
}

// Space asks the member that the client is using.
func (c Cluster) Space(ctx context.Context) (Space, error) {
	status, err := c.memberStatus(ctx)
	if err != nil {
		return Space{}, err
	}
	if status.DbSizeQuota < 0 {
		status.DbSizeQuota = noQuota
	}
	return Space{
		Size: status.DbSize, InUse: status.DbSizeInUse, Quota: status.DbSizeQuota,
		Alarm: slices.ContainsFunc(status.Errors, func(e string) bool { return strings.Contains(e, pb.AlarmType_NOSPACE.String()) }),
	}, nil
}

// memberStatus avoids Client.Status, which would open a new connection for every call.
func (c Cluster) memberStatus(ctx context.Context) (*clientv3.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	maintenance := c.client.Maintenance
	if conn := c.client.ActiveConnection(); conn != nil {
		maintenance = clientv3.NewMaintenanceFromMaintenanceClient(pb.NewMaintenanceClient(conn), c.client)
	}
	status, err := maintenance.Status(ctx, "")
	if err == nil && status.DbSizeQuota == 0 {
		status.DbSizeQuota = c.quota
	}
	return status, err
}

// Describe fills in what a status says about etcd, as far as this etcd user may read it.
func (c Cluster) Describe(ctx context.Context, marks state.Marks, st *record.Status) error {
	status, err := c.memberStatus(ctx)
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		status = &clientv3.StatusResponse{}
	} else if err != nil {
		return err
	}
	st.EtcdVersion, st.DBSize, st.DBInUse, st.Quota = status.Version, status.DbSize, status.DbSizeInUse, status.DbSizeQuota
	st.Revision, st.Alarms = revisionOf(marks.Settings, marks.Now), append(st.Alarms, status.Errors...)
	_, err = c.get(ctx, c.keys.meta, clientv3.WithRev(1))
	st.Compacted = errors.Is(err, rpctypes.ErrCompacted)

	ctx, cancel := call(ctx, callTimeout)
	defer cancel()
	list, err := c.client.MemberList(ctx)
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		return nil
	} else if err != nil {
		return err
	}
	for _, m := range list.Members {
		st.Members = append(st.Members, record.Member{
			ID: fmt.Sprintf("%x", m.ID), Name: m.Name, PeerURLs: m.PeerURLs, Leader: m.ID == status.Leader, Learner: m.IsLearner,
		})
	}
	return nil
}
