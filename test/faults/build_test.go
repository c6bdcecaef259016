//go:build unix

package faults

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/test/overlay"
	"github.com/idem/idem/test/proc"
)

func TestMain(m *testing.M) { proc.Main(m) }

// skewVar names a file with the duration to add to the store's clock.
const skewVar = "FAULTS_SKEW_FILE"

var (
	skewedClock = []overlay.Patch{
		{File: "store/config.go", Old: "c.Now = time.Now", New: "c.Now = skewedNow"},
		{File: "store/skew.go", New: `package store

import ("os"; "sync/atomic"; "time")

var skew atomic.Int64

func skewedNow() time.Time { return time.Now().Round(0).Add(time.Duration(skew.Load())) }

func init() {
	go func() {
		for range time.Tick(100 * time.Millisecond) {
			text, _ := os.ReadFile(os.Getenv("` + skewVar + `"))
			d, _ := time.ParseDuration(string(text))
			skew.Store(int64(d))
		}
	}()
}`},
	}
	claimWithoutCompare = []overlay.Patch{
		{File: "store/internal/hot/commit.go", Old: "case t.Expect == state.Absent:", New: "case t.Expect == state.Absent:\n\tcase false:"},
	}
	recordOnTheLease = []overlay.Patch{
		{File: "store/internal/hot/commit.go", Old: "add(to, codec.EncodeRecord(next))", New: `add(to, codec.EncodeRecord(next))
		if next.State == record.Processing {
			then[len(then)-1] = txn.PutOn(clientv3.LeaseID(next.Owner), to, codec.EncodeRecord(next))
		}`},
	}
)

func build(t testing.TB, patches []overlay.Patch) string {
	if patches == nil {
		return proc.Binary(t)
	}
	return proc.Build(t, overlay.Flag(t, patches...))
}

func TestPatchesStillApply(t *testing.T) {
	for _, patches := range [][]overlay.Patch{skewedClock, claimWithoutCompare, recordOnTheLease} {
		require.NotEmpty(t, overlay.Flag(t, patches...))
	}
}
