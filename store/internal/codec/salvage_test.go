package codec

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

func claimWithFence(fence int64) *state.Record {
	return &state.Record{Record: record.Record{
		ID: record.NewID("t", "e", "k"), Tenant: "t", Endpoint: "e", Key: "k", State: record.Processing,
		Fingerprint: record.Fingerprint{7}, Fence: fence, StartedAt: time.Unix(1e9, 0), Reconciler: "bank",
	}}
}

func TestAChecksumNeverPassesForAScope(t *testing.T) {
	for fence := range int64(5000) {
		r := claimWithFence(fence)
		require.Equal(t, r.ID, ScopeID(EncodeRecord(r)), fence)
	}
}

func TestEachFlippedBitIsDamageWithASafeStandIn(t *testing.T) {
	r := claimWithFence(9)
	value := EncodeRecord(r)
	for bit := range 8 * len(value) {
		damaged := bytes.Clone(value)
		damaged[bit/8] ^= 1 << (bit % 8)
		_, err := DecodeRecord(r.ID, damaged)
		require.ErrorIs(t, err, record.ErrDamaged, bit)
		standIn := Salvage(r.ID, damaged, false)
		require.True(t, standIn.IsDeadLetter())
		require.Empty(t, standIn.Reconciler)
		require.Equal(t, r.Fingerprint, standIn.Fingerprint, bit)
		require.Equal(t, r.Attempt(), standIn.Attempt(), bit)
		require.Equal(t, r.Key, standIn.Key, bit)
	}
}
