package store_test

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/internal/state"
)

func TestABacklogRefusesANewKeyAtOnceAndLosesNoResult(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	var tries atomic.Int64
	backlog := func(*pb.TxnRequest, func() error) error {
		tries.Add(1)
		return state.Mark(state.ErrBacklog, state.ErrNotSent)
	}
	n.onTxn(firstOnly(puts("done/")), backlog)
	n.pay("paid")
	require.EqualValues(t, 1, tries.Swap(0))

	n.onTxn(puts("open/"), backlog)
	_, err := n.try("new")
	require.ErrorIs(t, err, store.ErrUnavailable)
	require.ErrorContains(t, err, "too slow")
	assert.EqualValues(t, 1, tries.Load())
	assert.Zero(t, g.ran("new"))

	other := g.start()
	other.onTxn(puts("open/"), backlog)
	assert.Equal(t, "paid#1", other.pay("paid"))
}
