package store_test

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest/testenv"
)

func withOrder(key, order string) store.Request {
	req := request(key)
	req.Labels = store.Labels{"order": order}
	return req
}

func TestPagesGiveEachDeadLetterOnce(t *testing.T) {
	testenv.Bulky(t)
	t.Parallel()
	g := newRig(t)
	n := g.start()
	n.give(withOrder("oldest", "1"), store.Verdict{Reason: "rare"})
	require.NoError(t, n.doubt("small", 250, store.Verdict{Reason: "common"}))
	page := func(q record.LetterQuery) record.LetterPage {
		p, err := n.Store().PageLetters(t.Context(), q)
		require.NoError(t, err)
		require.LessOrEqual(t, len(p.Letters), q.Limit)
		return p
	}
	walk := func(q record.LetterQuery) (all []store.Record) {
		seen := map[store.ID]bool{}
		for more := true; more; more = q.From != "" {
			p := page(q)
			for _, letter := range p.Letters {
				require.False(t, seen[letter.ID], "%s came twice", letter.Key)
				seen[letter.ID] = true
			}
			all, q.From = append(all, p.Letters...), p.Next
		}
		return all
	}
	few := walk(record.LetterQuery{Filter: store.Filter{Limit: 100}})
	require.Len(t, few, 251)
	for i := 1; i < len(few); i++ {
		require.False(t, few[i].StartedAt.Before(few[i-1].StartedAt))
	}
	begun := page(record.LetterQuery{Filter: store.Filter{Limit: 100}})
	assert.Equal(t, new(251), begun.Selected)

	const many, total = 4200, 4452
	require.NoError(t, n.doubt("large", many, store.Verdict{Reason: "common"}))
	n.give(withOrder("newest", "2"), store.Verdict{Reason: "common"})
	g.await("the census", func() bool {
		resp, err := g.etcd.Get(t.Context(), prefix+"census")
		return err == nil && len(resp.Kvs) == 1 && bytes.Contains(resp.Kvs[0].Value, fmt.Append(nil, `"count":`, total))
	})
	all := walk(record.LetterQuery{Filter: store.Filter{Limit: 1000}})
	assert.Equal(t, []any{total, "oldest"}, []any{len(all), all[0].Key})
	assert.Len(t, walk(record.LetterQuery{Filter: store.Filter{Limit: 1000}, From: begun.Next}), total-100, "a page from when they were few")
	assert.Len(t, walk(record.LetterQuery{Filter: store.Filter{Limit: 1000, Tenant: "small"}, Cause: "common"}), 250)

	none := page(record.LetterQuery{Filter: store.Filter{Limit: 100, Tenant: "nobody"}})
	assert.Empty(t, none.Letters)
	assert.Nil(t, none.Selected)
	assert.NotEmpty(t, none.Next, "one page does not read them all")
	assert.InDelta(t, 4096.0/total, none.Searched, 0.05)

	for _, get := range g.reads(func(s *store.Store) {
		for key, q := range map[string]record.LetterQuery{
			"oldest": {Filter: store.Filter{Limit: 100}, Cause: "rare"},
			"newest": {Filter: store.Filter{Limit: 100, Label: store.Label{Name: "order", Value: "2"}}},
		} {
			p, err := s.PageLetters(t.Context(), q)
			require.NoError(t, err)
			require.Len(t, p.Letters, 1)
			assert.Equal(t, []any{key, "", new(1)}, []any{p.Letters[0].Key, p.Next, p.Selected})
		}
	}) {
		assert.False(t, loadsValues(get, "unsettled/") && get.RangeEnd != nil, "%v", get)
	}

	_, err := n.Store().PageLetters(t.Context(), record.LetterQuery{Filter: store.Filter{Limit: 1}, From: "2"})
	require.ErrorIs(t, err, store.ErrInvalid)
}

func TestALabelFindsAFreedKey(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T) *rig{
		"archive": func(t *testing.T) *rig { return newRig(t) },
		"none":    func(t *testing.T) *rig { return newRigWithoutArchive(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := open(t).start(retention(time.Hour))
			n.give(withOrder("paid", "1042"), executed("ok"))
			n.give(withOrder("other", "1043"), executed("ok"))
			n.give(withOrder("freed", "1042"), store.Verdict{})
			require.NoError(t, n.resolve("freed", noEffect))

			label := store.Label{Name: "order", Value: "1042"}
			found, err := n.Store().FindLabel(t.Context(), label, 2)
			require.NoError(t, err)
			require.Len(t, found.Records, 1)
			require.Len(t, found.Log, 1)
			assert.Equal(t, []any{"paid", "freed", false}, []any{found.Records[0].Key, found.Log[0].Attempt.Key, found.More})
			found, err = n.Store().FindLabel(t.Context(), label, 1)
			require.NoError(t, err)
			assert.True(t, found.More)

			reach, err := n.Store().Reach(t.Context())
			require.NoError(t, err)
			assert.Equal(t, record.Reach{Receipts: name == "archive", Labels: time.Hour, LabelNames: []string{"order"}}, reach)
		})
	}
}
