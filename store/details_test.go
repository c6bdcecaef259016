package store_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
)

func onBothArchives(t *testing.T, test func(*rig)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { t.Parallel(); test(newRig(t)) })
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		g := newRig(t)
		db, err := archive.OpenPostgres(pgtest.Database(t), store.DefaultNamespace)
		require.NoError(t, err)
		t.Cleanup(func() { _ = db.Close() })
		g.archive.use(db)
		g.archive.Upkeep, g.archive.Details, g.path = db, db, ""
		test(g)
	})
}

func ordered(key, order string) store.Request {
	req := request(key)
	req.Labels = store.Labels{"order": order}
	return req
}

func (n *node) withOrder(order string) (keys []string) {
	n.rig.Helper()
	for r, err := range n.Store().List(n.rig.Context(), store.Filter{Label: store.Label{Name: "order", Value: order}}) {
		require.NoError(n.rig, err)
		keys = append(keys, r.Key)
	}
	return keys
}

var unknown = store.Verdict{Outcome: store.Unknown}

func (n *node) free(key, reason string) {
	n.rig.Helper()
	_, err := n.Store().Resolve(n.rig.Context(), idOf(key), store.Resolution{
		Verdict: store.Verdict{Outcome: store.NoEffect, Reason: reason}, Force: true, By: "typed", Authenticated: "token",
	})
	require.NoError(n.rig, err)
}

func TestALabelFindsARecordInEveryStateAndTier(t *testing.T) {
	onBothArchives(t, func(g *rig) {
		n := g.start(shortWindow)
		g.archive.frozen.Store(true)
		n.give(ordered("paid", "1042"), executed("ok"))
		n.give(ordered("doubted", "1042"), unknown)
		n.give(ordered("other", "10420"), executed("ok"))
		running := n.begin(ordered("running", "1042"))
		all := []string{"paid", "doubted", "running"}
		assert.ElementsMatch(g, all, n.withOrder("1042"), "from etcd alone")

		g.archive.frozen.Store(false)
		running.end(executed("ok"))
		g.await("etcd's index to empty", func() bool { return g.count("with-label/")+g.count("done/") == 0 })
		assert.ElementsMatch(g, all, n.withOrder("1042"), "from the archive's index")

		n.free("doubted", "not at the bank")
		n.give(ordered("doubted", "7"), executed("ok"))
		assert.ElementsMatch(g, []string{"paid", "running"}, n.withOrder("1042"), "an earlier attempt's label is not the record's")
		assert.Equal(g, []string{"doubted"}, n.withOrder("7"))
	})
}

func TestAnAuditKeepsTheScopeAndLabelsButNotTheResponse(t *testing.T) {
	onBothArchives(t, func(g *rig) {
		n := g.start(shortWindow, retention(time.Second), func(_ *store.Config, c *store.RunnerConfig) { c.AuditRetention = time.Hour })
		n.give(ordered("k", "1042"), executed("the response"))
		g.await("the response to leave the archive", func() bool {
			_, rows, err := g.archive.Lookup(g.Context(), []store.ID{idOf("k")})
			return err == nil && len(rows) == 1 && !bytes.Contains(rows[0].Value, []byte("the response"))
		})
		g.awaitEvicted()
		assert.Equal(g, []string{"k"}, n.withOrder("1042"))
		assert.Equal(g, "shop", n.record("k").Tenant)
		_, err := n.try("k")
		assert.ErrorIs(g, err, store.ErrResponseExpired)
		n.requireCheck(store.CheckOptions{}, 0, 0)
	})
}

func TestLabelsGoWithTheAudit(t *testing.T) {
	onBothArchives(t, func(g *rig) {
		n := g.start(shortWindow, retention(time.Second), func(_ *store.Config, c *store.RunnerConfig) { c.AuditRetention = 3 * time.Second })
		n.give(ordered("k", "1042"), executed("ok"))
		n.give(ordered("letter", "1042"), unknown)
		g.await("only the receipt to be left", func() bool { return n.record("k").Key == "" })
		assert.Equal(g, []string{"letter"}, n.withOrder("1042"), "a dead letter is found at any age")
	})
}

func (n *node) erase(e store.Erasure) (store.Erased, error) {
	e.By, e.Authenticated, e.Reason = "typed", "token", "request 17"
	return n.Store().Erase(n.rig.Context(), e)
}

// requireGone searches etcd's values, and a backup, which has the archive's too.
func (n *node) requireGone(text string) {
	g := n.rig
	g.Helper()
	all, err := g.etcd.Get(g.Context(), prefix, clientv3.WithPrefix())
	require.NoError(g, err)
	for _, kv := range all.Kvs {
		require.NotContains(g, string(kv.Value), text, "%s", kv.Key)
	}
	if g.archive == nil {
		return
	}
	for row, err := range g.archive.Rows(g.Context(), store.RowQuery{}) {
		require.NoError(g, err)
		require.NotContains(g, string(row.Value), text)
	}
	for row, err := range g.archive.Logs(g.Context(), nil) {
		require.NoError(g, err)
		require.NotContains(g, string(row.Value)+row.Reason, text)
	}
	if g.path != "" {
		g.await("the bytes to leave the file", func() bool { return len(testenv.FilesWith(g, filepath.Dir(g.path), text)) == 0 })
	}
}

func TestErasureLeavesOnlyReceipts(t *testing.T) {
	test := func(g *rig) {
		deaf := func(_ *store.Config, c *store.RunnerConfig) {
			c.Events = func(context.Context, store.Event) error { return assert.AnError }
		}
		a, b := g.start(deaf), g.start()
		a.give(ordered("jane-paid", "jane"), executed("jane's card"))
		a.give(ordered("jane-freed", "jane"), store.Verdict{Outcome: store.Unknown, Response: store.Response{Status: 500, Body: []byte("jane's error")}})
		a.free("jane-freed", "jane phoned")
		a.give(ordered("jane-open", "jane"), unknown)
		a.give(ordered("john", "john"), executed("john's card"))
		assert.Equal(g, "jane's card", b.pay("jane-paid"), "which fills its cache")

		jane := store.Erasure{Label: store.Label{Name: "order", Value: "jane"}, DryRun: true}
		done, err := a.erase(jane)
		assert.ErrorIs(g, err, store.ErrOpen)
		assert.Equal(g, store.Erased{Records: 2, Open: []store.ID{idOf("jane-open")}}, done)
		assert.Equal(g, "jane's card", a.pay("jane-paid"))

		require.NoError(g, a.resolve("jane-open", executed("jane's other card")))
		jane.DryRun = false
		done, err = a.erase(jane)
		require.NoError(g, err)
		assert.Equal(g, 3, done.Records)
		for _, n := range []*node{a, b} {
			g.await("a refusal", func() bool { _, err := n.try("jane-paid"); return errors.Is(err, store.ErrResponseExpired) })
		}
		assert.Zero(g, g.ran("jane-paid"))
		a.requireGone("jane")
		assert.Empty(g, a.withOrder("jane"))
		assert.Equal(g, "john's card", b.pay("john"))

		log, err := a.Store().Log(g.Context(), idOf("jane-freed"))
		require.NoError(g, err)
		var lines []string
		for _, e := range log {
			lines = append(lines, fmt.Sprint(e.Kind, " ", e.By, " ", e.Authenticated, " ", e.Reason))
		}
		assert.Equal(g, []string{"no_effect typed token ", "erased typed token request 17"}, lines)
		report := a.check(store.CheckOptions{})
		assert.Zero(g, report.Damaged+report.Unsummed)

		assert.Equal(g, "jane-freed#1", a.pay("jane-freed"), "a freed key stays free")
		assert.Equal(g, "jane-freed#1", b.pay("jane-freed"), "and its next attempt is not erased")
	}
	onBothArchives(t, test)
	t.Run("none", func(t *testing.T) { t.Parallel(); test(newRigWithoutArchive(t)) })
}

func TestErasureOfATenantReachesWhatHasLeftEtcd(t *testing.T) {
	onBothArchives(t, func(g *rig) {
		n := g.start(shortWindow)
		kept := request("k")
		kept.Tenant = "other"
		n.give(kept, executed("kept"))
		n.give(request("k"), executed("a card"))
		g.awaitEvicted()
		done, err := n.erase(store.Erasure{Tenant: "shop"})
		require.NoError(g, err)
		assert.Equal(g, 1, done.Records)
		n.requireGone("a card")
		_, err = n.try("k")
		assert.ErrorIs(g, err, store.ErrResponseExpired)
		res, err := n.Do(g.Context(), kept, g.charge)
		require.NoError(g, err)
		assert.Equal(g, "kept", string(res.Response.Body))

		_, err = n.erase(store.Erasure{ID: idOf("never")})
		assert.ErrorIs(g, err, store.ErrNotFound)
	})
}

func TestAnErasureHoldsInARestoredChainOfBackups(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	n.give(ordered("k", "jane"), executed("jane's card"))
	n.give(ordered("kept", "john"), executed("ok"))
	g.awaitEvicted()
	var full, later bytes.Buffer
	_, err := n.Store().Backup(t.Context(), &full)
	require.NoError(t, err)
	_, err = n.erase(store.Erasure{ID: idOf("k")})
	require.NoError(t, err)
	g.awaitEvicted()
	_, err = n.Store().BackupAfter(t.Context(), &later, bytes.NewReader(full.Bytes()))
	require.NoError(t, err)

	h := newRig(t)
	_, err = store.Restore(t.Context(), h.etcd, h.cold(), store.Config{}, &full, &later)
	require.NoError(t, err)
	restored := h.start()
	restored.requireGone("jane")
	assert.Equal(t, []string{"kept"}, restored.withOrder("john"))
	_, err = restored.try("k")
	assert.ErrorIs(t, err, store.ErrResponseExpired)
}

// receiver takes events unless it is down, and never those of the key "refused".
type receiver struct {
	down atomic.Bool
	mu   sync.Mutex
	got  map[string]bool
}

func (r *receiver) listen(_ *store.Config, c *store.RunnerConfig) {
	c.Events = func(_ context.Context, e store.Event) error {
		if r.down.Load() || e.Record.Key == "refused" {
			return assert.AnError
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.got[fmt.Sprint(e.Type, " ", e.Record.Key, " ", e.Record.Labels["order"], " ", e.Record.State, " ", e.Freed)] = true
		return nil
	}
}

func (r *receiver) events() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.got))
}

func TestEventsOutliveTheirSenderAndADeadReceiver(t *testing.T) {
	t.Parallel()
	g, app := newRig(t), &receiver{got: map[string]bool{}}
	app.down.Store(true)
	first := g.start(app.listen)
	n := g.start() // It has no receiver, and notes events all the same.
	n.give(ordered("refused", "0"), unknown)
	n.give(ordered("plain", "1"), executed("ok"))
	n.give(ordered("declined", "2"), noEffect)
	n.give(ordered("settled", "3"), unknown)
	require.NoError(t, n.resolve("settled", executed("ok")))
	n.give(ordered("freed", "4"), unknown)
	n.free("freed", "not at the bank")
	n.awaitMetric("idem_events_waiting", 5)
	first.stop()

	app.down.Store(false)
	g.start(app.listen)
	n.awaitMetric("idem_events_waiting", 1)
	assert.ElementsMatch(t, []string{
		"dead_letter settled 3 IN_DOUBT false", "verdict settled 3 COMPLETED false",
		"dead_letter freed 4 IN_DOUBT false", "verdict freed 4 IN_DOUBT true",
	}, app.events())

	require.NoError(t, n.Store().ChangeSettings(t.Context(), store.SettingsChange{Events: new(false)}))
	g.await("the backlog to be dropped", func() bool { return g.count("webhooks/") == 0 })
}

func TestALateResultAndAConflictAreEvents(t *testing.T) {
	t.Parallel()
	g, app := newRig(t), &receiver{got: map[string]bool{}}
	n := g.start(app.listen)
	late, beaten := n.begin(ordered("late", "1")), n.begin(ordered("beaten", "2"))
	n.lapse("late")
	n.awaitState("beaten", store.InDoubt)
	n.free("beaten", "not at the bank")
	n.pay("beaten")
	late.end(executed("ok"))
	beaten.end(executed("ok"))
	g.await("both events", func() bool {
		return slices.Contains(app.events(), "late_result late 1 COMPLETED false") && slices.Contains(app.events(), "conflict beaten 2 COMPLETED false")
	})
}
