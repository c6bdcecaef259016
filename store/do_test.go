package store_test

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/idem/idem/store"
)

func TestDuplicatesRunOnceAndShareTheAnswer(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	nodes := []*node{g.start(), g.start(clockOff(10 * time.Minute))}
	release := make(chan struct{})
	var answers []<-chan answer
	for i := range 50 {
		answers = append(answers, nodes[i%2].async(request("k"), func(ctx context.Context) store.Verdict {
			<-release
			return g.charge(ctx)
		}))
	}
	g.await("49 waiters", func() bool { return nodes[0].metric("idem_waiters")+nodes[1].metric("idem_waiters") == 49 })
	close(release)
	replays := 0
	for _, c := range answers {
		a := <-c
		require.NoError(t, a.err)
		require.Equal(t, "k#1", string(a.Response.Body))
		require.Equal(t, store.Completed, a.State)
		if a.Replayed {
			replays++
		}
	}
	assert.Equal(t, 49, replays)
	assert.Equal(t, 1, g.ran("k"))
}

func TestAnswerIsDurableBeforeItIsGiven(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	a, b := g.start(), g.start()
	for i := range 20 {
		req := request(fmt.Sprint(i))
		a.pay(req.Key)
		req.Wait = 0
		res, err := b.Do(t.Context(), req, g.charge)
		require.NoError(t, err)
		require.True(t, res.Replayed)
	}
}

func TestReplayIsExact(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	a, b := g.start(shortWindow), g.start(shortWindow)
	var everyByte []byte
	for i := range 256 {
		everyByte = append(everyByte, byte(i))
	}
	responses := map[string]store.Response{
		"empty":    {},
		"declined": {Status: 402, Body: []byte("no")},
		"binary":   {Status: 200, Body: everyByte, Header: map[string][]string{"Link": {"<b>", "", "<a>"}, "Date": nil}},
		"largest":  {Status: 200, Body: bytes.Repeat([]byte("x"), store.MaxResponseBody), Header: map[string][]string{"X": {strings.Repeat("y", store.MaxResponseHeader-16)}}},
	}
	for key, response := range responses {
		a.give(request(key), store.Verdict{Outcome: store.Executed, Response: response})
	}
	check := func(n *node) {
		for key, response := range responses {
			res, err := n.try(key)
			require.NoError(t, err)
			assert.Equal(t, response, res.Response, key)
			assert.Equal(t, key == "declined", res.State == store.Failed, key)
		}
	}
	check(a)
	g.awaitEvicted()
	check(b)
}

func TestResponseNotKept(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	large := executed(strings.Repeat("x", store.MaxResponseBody+1))
	assert.Len(t, n.give(request("large"), large).Response.Body, store.MaxResponseBody+1)
	private := request("private")
	private.Discard = true
	n.give(private, store.Verdict{Response: store.Response{Status: 500, Body: []byte("secret")}})
	assert.Nil(t, n.record("private").Response)
	require.NoError(t, n.resolve("private", executed("secret")))
	for _, key := range []string{"large", "private"} {
		res, err := n.try(key)
		require.ErrorIs(t, err, store.ErrResponseNotKept)
		assert.Equal(t, store.Response{Status: 201}, res.Response)
	}
}

func TestMismatchNeverWaits(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	other := request("k")
	other.Fingerprint[0]++
	refused := func(first store.State) {
		res, err := n.Do(t.Context(), other, g.charge)
		require.ErrorIs(t, err, store.ErrMismatch)
		require.Equal(t, store.Result{ID: idOf("k"), State: first}, res)
	}
	run := n.begin(request("k"))
	refused(store.Processing)
	run.end(store.Verdict{})
	refused(store.InDoubt)
	require.NoError(t, n.resolve("k", executed("once")))
	refused(store.Completed)
	g.awaitEvicted()
	refused(store.Completed)
	assert.Equal(t, "once", n.pay("k"))
}

func TestScopesAreSeparate(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	for i, scope := range [][2]string{{"ab", "c"}, {"a", "bc"}, {"abc", ""}, {"ab", "d"}} {
		res := n.give(store.Request{Tenant: scope[0], Endpoint: scope[1], Key: "k"}, executed(fmt.Sprint(i)))
		assert.False(t, res.Replayed)
	}
	records, err := n.Store().Find(t.Context(), "k")
	require.NoError(t, err)
	assert.Len(t, records, 4)
}

func TestWaiterRunsAfterNoEffect(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	a, b := g.start(), g.start()
	run := a.begin(request("k"))
	impatient := request("k")
	for _, impatient.Wait = range []time.Duration{0, 20 * time.Millisecond} {
		_, err := b.Do(t.Context(), impatient, g.charge)
		require.ErrorIs(t, err, store.ErrInFlight)
	}
	waiter := b.async(request("k"), g.charge)
	b.awaitMetric("idem_waiters", 1)
	assert.Zero(t, run.end(noEffect).State)
	second := <-waiter
	require.NoError(t, second.err)
	assert.False(t, second.Replayed)
	assert.Greater(t, second.Fence, run.Fence)
}

func TestHeartbeatHoldsTheLockPastTheTTL(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	a := g.start(func(_ *store.Config, c *store.RunnerConfig) { c.LeaseTTL = 2 * time.Second })
	b := g.start(clockOff(10 * time.Minute))
	run := a.begin(request("k"))
	retry := request("k")
	retry.Wait = time.Second
	for range 7 {
		_, err := b.Do(t.Context(), retry, g.charge)
		require.ErrorIs(t, err, store.ErrInFlight)
	}
	run.end(executed("once"))
	assert.Zero(t, b.record("k").DoubtedAt)
}

func TestHangUpDoesNotCancelTheWork(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	ctx, hangUp := context.WithCancel(t.Context())
	_, err := n.Do(ctx, request("k"), func(ctx context.Context) store.Verdict {
		hangUp()
		assert.NoError(t, ctx.Err())
		return g.charge(ctx)
	})
	require.NoError(t, err)
	assert.Equal(t, "k#1", n.pay("k"))

	_, err = n.Do(ctx, request("after"), g.charge)
	require.ErrorIs(t, err, context.Canceled)
	assert.Zero(t, g.ran("after"))
}

func TestBrokenWorkIsInDoubt(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	for key, breakOff := range map[string]func(){"panic": func() { panic("card 4242") }, "goexit": runtime.Goexit} {
		started, release := make(chan struct{}), make(chan struct{})
		first := n.async(request(key), func(context.Context) store.Verdict {
			close(started)
			<-release
			breakOff()
			return noEffect
		})
		<-started
		waiter := n.async(request(key), g.charge)
		n.awaitMetric("idem_waiters", 1)
		close(release)
		require.ErrorIs(t, (<-first).err, store.ErrInDoubt)
		require.ErrorIs(t, (<-waiter).err, store.ErrInDoubt)
		assert.Zero(t, g.ran(key))
	}
	assert.NotContains(t, n.logs.String(), "card 4242")
}

func TestOverdueWorkIsInDoubtUntilItsLateResult(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	req := request("k")
	req.MaxExecution = 2 * time.Second
	run := n.begin(req)
	require.ErrorIs(t, (<-run.answer).err, store.ErrInDoubt)
	require.ErrorIs(t, run.ctx.Err(), context.DeadlineExceeded)
	assert.Contains(t, n.awaitState("k", store.InDoubt).Cause, "max execution")

	run.verdict <- executed("late")
	n.awaitState("k", store.Completed)
	assert.Equal(t, "late", n.pay("k"))
	assert.Equal(t, []store.LogKind{store.LogLate}, n.logKinds("k"))
}

func TestNoWorkStartsPastTheDeadline(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	req := request("k")
	req.MaxExecution = time.Microsecond
	_, err := n.Do(t.Context(), req, g.charge)
	require.ErrorIs(t, err, store.ErrUnavailable)
	assert.Equal(t, "k#1", n.pay("k"))
}

func TestStoreDownBeforeAndAfter(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	n.pay("old")
	g.awaitCopied("old")
	run := n.begin(request("during"))
	g.env.StopEtcd()

	refused := n.async(request("new"), g.charge)
	a := run.end(executed("true answer"))
	require.NoError(t, a.err)
	assert.Equal(t, "true answer", string(a.Response.Body))
	require.ErrorIs(t, (<-refused).err, store.ErrUnavailable)
	assert.Zero(t, g.ran("new"))
	assert.Equal(t, "old#1", n.pay("old"))
	assert.EqualValues(t, 1, n.metric("idem_claim_failures_total"))
	require.Error(t, n.Store().Quorum(t.Context()))

	g.env.StartEtcd()
	assert.Equal(t, "true answer", g.start().pay("during"))
	assert.Equal(t, "new#1", n.pay("new"))
}

func TestGroupCommit(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	var batches atomic.Int32
	n.onTxn(puts("done/"), func(txn *pb.TxnRequest, send func() error) error {
		batches.Add(1)
		return send()
	})
	const keys = 600
	var runs []*running
	for i := range keys {
		runs = append(runs, n.begin(request(fmt.Sprint(i))))
	}
	// Together these are far past what one request to etcd may hold.
	body := strings.Repeat("x", 20<<10)
	for _, run := range runs {
		run.verdict <- executed(run.Key + body)
	}
	n.awaitMetric("idem_open_attempts", 0)
	assert.Less(t, int(batches.Load()), keys)
	for _, run := range runs {
		require.Equal(t, run.Key+body, n.pay(run.Key))
	}
}

func TestOneTenantCannotStarveTheOthers(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(func(_ *store.Config, c *store.RunnerConfig) {
		c.MaxOpen, c.MaxOpenPerTenant, c.MaxWaitersPerTenant = 2, 1, 1
	})
	n.pay("old")
	run := n.begin(request("k"))
	_, err := n.try("second")
	require.ErrorIs(t, err, store.ErrOverloaded)
	assert.Equal(t, "old#1", n.pay("old"), "replays go on")

	waiter := n.async(request("k"), g.charge)
	n.awaitMetric("idem_waiters", 1)
	_, err = n.try("k")
	require.ErrorIs(t, err, store.ErrOverloaded)

	n.begin(store.Request{Tenant: "second", Key: "k"})
	_, err = n.Do(t.Context(), store.Request{Tenant: "third", Key: "k"}, g.charge)
	require.ErrorIs(t, err, store.ErrOverloaded)

	run.end(executed("done"))
	require.NoError(t, (<-waiter).err)
	assert.Equal(t, "second#1", n.pay("second"))
}

func TestNoStartOnlyReplays(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	req := request("k")
	req.NoStart = true
	_, err := n.Do(t.Context(), req, g.charge)
	require.ErrorIs(t, err, store.ErrNotStarted)
	n.pay("k")
	assert.True(t, n.give(req, noEffect).Replayed)
}

// ErrNotStarted tells the caller that the key is free, so a look that failed is not that.
func TestNoStartNeverTakesAPaidKeyForFree(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	before := g.backupArchive()
	n.pay("k")
	g.awaitEvicted()
	req := request("k")
	req.NoStart = true
	g.archive.stale.Store(before)
	assert.True(t, n.give(req, noEffect).Replayed)

	req.Key = "other"
	g.env.StopEtcd()
	_, err := n.Do(t.Context(), req, g.charge)
	require.ErrorIs(t, err, store.ErrUnavailable)
}

func TestShutdownStoresOpenWork(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	run := n.begin(request("k"))
	stopped := make(chan error)
	go func() { stopped <- n.Shutdown(t.Context()) }()
	g.await("refusals", func() bool {
		_, err := n.Do(t.Context(), request("new"), func(context.Context) store.Verdict { return noEffect })
		return err != nil
	})
	require.NoError(t, run.end(executed("stored")).err)
	require.NoError(t, <-stopped)
	assert.Zero(t, g.count("owners/")+g.count("elections/")+g.count("open/"))
	assert.Equal(t, "stored", g.start().pay("k"))
}

func TestInvalidRequests(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	for _, req := range []store.Request{
		{}, {Key: "k", Reconciler: "nobody"}, {Key: "k", MaxExecution: -1}, {Key: strings.Repeat("k", store.MaxScope+1)},
	} {
		_, err := n.Do(t.Context(), req, g.charge)
		require.ErrorIs(t, err, store.ErrInvalid)
	}
	assert.Zero(t, g.count("open/")+g.count("done/"))
	_, err := n.Store().Start(t.Context(), store.RunnerConfig{HotWindow: time.Millisecond})
	require.ErrorContains(t, err, "HotWindow")
	_, err = store.Open(t.Context(), g.etcd, nil, store.Config{Namespace: "a/b"})
	require.ErrorIs(t, err, store.ErrInvalid)
}

func TestSpansAndMetrics(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	n := g.start(func(_ *store.Config, c *store.RunnerConfig) { c.TracerProvider = provider })
	run := n.begin(request("k"))
	waiter := n.async(request("k"), g.charge)
	n.awaitMetric("idem_waiters", 1)
	run.end(executed("x"))
	<-waiter
	n.give(request("doubt"), store.Verdict{})

	names := map[string]bool{}
	for _, span := range spans.Ended() {
		names[span.Name()] = true
	}
	assert.Equal(t, map[string]bool{"idem.do": true, "idem.lookup": true, "idem.claim": true, "idem.wait": true, "idem.work": true, "idem.finish": true}, names)
	for _, outcome := range []string{"executed", "replayed", "unknown"} {
		assert.EqualValues(t, 1, n.metric("idem_requests_total", outcome), outcome)
	}
	assert.EqualValues(t, 2, n.metric("idem_lock_hold_seconds"))
	assert.EqualValues(t, 1, n.metric("idem_wait_seconds"))
	assert.EqualValues(t, 1, n.metric("idem_dead_letters"))
}
