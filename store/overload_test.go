package store_test

import (
	"strconv"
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

func TestRequestsThatBringOneNewScopingStoreItOnce(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	var saves atomic.Int64
	n.onTxn(puts("meta"), func(_ *pb.TxnRequest, send func() error) error {
		saves.Add(1)
		return send()
	})
	var answers []<-chan answer
	for i := range 100 {
		answers = append(answers, n.async(under(strconv.Itoa(i), "new"), g.charge))
	}
	for _, a := range answers {
		require.NoError(t, receive(t, a).err)
	}
	assert.EqualValues(t, 1, saves.Load())
}
