package hot

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// largestBatch sends writes at one instant, behind slow ones that make them queue.
func largestBatch(t *testing.T, writes ...*write) (largest int) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		r := newRecords(&conn{})
		r.writes.Send = func(_ context.Context, batch []*write) ([]written, error) {
			mu.Lock()
			largest = max(largest, len(batch))
			mu.Unlock()
			time.Sleep(time.Second)
			return make([]written, len(batch)), nil
		}
		var all sync.WaitGroup
		for _, w := range append([]*write{{id: record.ID{1}}, {id: record.ID{2}}}, writes...) {
			all.Go(func() {
				_, err := r.writes.Do(t.Context(), w.id, 0, w)
				assert.NoError(t, err)
			})
			synctest.Wait()
		}
		all.Wait()
	})
	return largest
}

func TestClaimsThatCompareEachOtherNeverShareABatch(t *testing.T) {
	one, other, apart := record.NewID("a", "", "k"), record.NewID("b", "", "k"), record.NewID("a", "", "another")
	twins := func(id record.ID) *write { return &write{id: id, clear: []state.Span{{ID: id, Twins: true}}} }
	both := &write{id: one, clear: []state.Span{{ID: one}, {ID: apart}}}
	assert.Equal(t, 2, largestBatch(t, twins(one), twins(apart)), "unrelated claims")
	assert.Equal(t, 1, largestBatch(t, twins(one), twins(other)), "twins")
	assert.Equal(t, 1, largestBatch(t, both, &write{id: apart}), "another id")
	assert.Equal(t, 1, largestBatch(t, &write{id: apart}, both), "the other way round")
}

// A batch is cut by these sizes, and etcd refuses all of one that is too large.
func TestAWritesSizeCountsItsEvent(t *testing.T) {
	c := &conn{keys: newLayout("default"), settings: func() *state.Settings { return &state.Settings{Events: true} }}
	letter := state.Record{Record: record.Record{State: record.InDoubt, Key: strings.Repeat("k", record.MaxScope)}}
	_, size := c.prepare(new(state.Over(&letter, state.Change{Log: &state.Entry{Kind: record.LogNoEffect, Attempt: letter}})))
	assert.Greater(t, size, 2*record.MaxScope)
}
