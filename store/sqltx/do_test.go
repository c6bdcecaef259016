package sqltx

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

var (
	request   = store.Request{Tenant: "acme", Endpoint: "POST /pay", Key: "key", Fingerprint: store.Fingerprint{7}, Wait: time.Minute}
	requestID = store.NewID(request.Tenant, request.Endpoint, request.Key)
)

// retry is a caller that follows the advice of ErrInDoubt.
func (b *bank) retry(runner *store.Runner) (result store.Result) {
	b.t.Helper()
	var err error
	testenv.Await(b.t, func() bool {
		result, err = b.Do(b.t.Context(), runner, request, pay)
		return !errors.Is(err, store.ErrInDoubt)
	})
	require.NoError(b.t, err)
	return result
}

func TestDoSettlesALostCommitReply(t *testing.T) {
	t.Parallel()
	b := newBank(t, viaSQLite, Config{})
	runner := storetest.New(t, storetest.WithReconcilers(b.Reconciler()))
	failure := errors.New("try again")
	_, err := b.Do(t.Context(), runner, request, func(context.Context, exec) (store.Response, error) { return paid, failure })
	require.ErrorIs(t, err, failure)

	b.commit = func(commit func() error) error { return errors.Join(commit(), errors.New("reply lost")) }
	_, err = b.Do(t.Context(), runner, request, pay)
	require.ErrorIs(t, err, store.ErrInDoubt)
	result := b.retry(runner)
	require.True(t, result.Replayed)
	require.Equal(t, paid, result.Response)
	b.requirePayments(1)
}

// The operator frees the key while the attempt is alive and about to commit. If
// Resolve did not write the row, that attempt would commit after the verdict.
func TestOperatorsNoEffectFencesTheAttemptOut(t *testing.T) {
	t.Parallel()
	b := newBank(t, viaSQL, Config{})
	env := storetest.NewEnv(t)
	pending := b.Reconciler()
	pending.Ask = func(context.Context, store.Record) (store.Verdict, error) { return store.Verdict{}, nil }
	runner := env.Start(storetest.WithReconcilers(pending))

	stall := newGate()
	stalled := inBackground(func() (store.Verdict, error) {
		result, err := b.Do(t.Context(), runner, request, func(ctx context.Context, tx exec) (store.Response, error) {
			defer stall.wait()
			return pay(ctx, tx)
		})
		return result.Verdict, err
	})
	<-stall.reached
	env.ExpireLease(runner)
	env.Await(requestID, store.InDoubt)

	noEffect := store.Resolution{Verdict: store.Verdict{Outcome: store.NoEffect, Reason: "not in the ledger"}, Force: true}
	_, withoutDatabase := env.Open().Resolve(t.Context(), requestID, noEffect)
	operator := env.Open(storetest.WithReconcilers(b.Reconciler()))
	_, err := operator.Resolve(t.Context(), requestID, noEffect)
	close(stall.opened)
	require.ErrorIs(t, withoutDatabase, store.ErrNeedsReconciler)
	require.NoError(t, err)
	require.ErrorIs(t, (<-stalled).err, ErrFenced)
	b.requirePayments(0)

	// An operator who is wrong about a commit is refused.
	b.commit = func(commit func() error) error { return errors.Join(commit(), errors.New("reply lost")) }
	_, err = b.Do(t.Context(), runner, request, pay)
	require.ErrorIs(t, err, store.ErrInDoubt)
	env.Await(requestID, store.InDoubt)
	_, err = operator.Resolve(t.Context(), requestID, noEffect)
	require.ErrorIs(t, err, store.ErrNeedsReconciler)
	b.requirePayments(1)
}

func TestServeAndDoTreatAnAnswerAlike(t *testing.T) {
	t.Parallel()
	served, done := newBank(t, viaSQLite, Config{}), newBank(t, viaSQLite, Config{})
	runner, payments := storetest.New(t, storetest.WithReconcilers(done.Reconciler())), 0
	for n, c := range []struct {
		status  int
		header  http.Header
		commits bool
	}{
		{0, nil, true}, {201, nil, true}, {303, nil, true}, {402, nil, true}, {409, nil, true},
		{401, nil, false}, {403, nil, false}, {404, nil, false}, {408, nil, false}, {429, nil, false}, {500, nil, false}, {503, nil, false},
		{409, http.Header{"retry-after": {"1"}}, false},
		{400, http.Header{"Stripe-Should-Retry": {"true"}}, false},
		{200, http.Header{"Idempotency-Effect": {"none"}}, false},
		{503, http.Header{"Idempotency-Effect": {"final"}}, true},
	} {
		work, a, req := answer(store.Response{Status: c.status, Header: c.header}), attempt(5), request
		a.ID[0], req.Key = byte(n), strconv.Itoa(n)
		effect := served.serve(fromGateway(a), work).Header().Get("Idempotency-Effect")
		result, err := done.Do(t.Context(), runner, req, work)
		require.Equal(t, c.status, result.Response.Status)
		if c.commits {
			payments++
			require.NoError(t, err, c)
			require.Equal(t, "final", effect, c)
		} else {
			require.ErrorIs(t, err, ErrRolledBack, c)
			require.Zero(t, result.State, "the key is free")
			require.Equal(t, "none", effect, c)
		}
		served.requirePayments(payments)
		done.requirePayments(payments)
	}
}

func TestDoAnswersOnlyToItsOwnDatabase(t *testing.T) {
	on(t, func(t *testing.T, via access) {
		first, namesake, orders := newBank(t, via, Config{}), newBank(t, via, Config{}), newBank(t, via, Config{Name: "orders"})
		runner := storetest.New(t, storetest.WithReconcilers(first.Reconciler(), orders.Reconciler()))
		do := func(b *bank, key, reconciler string) error {
			req := request
			req.Key, req.Reconciler = key, reconciler
			_, err := b.Do(t.Context(), runner, req, pay)
			return err
		}
		require.ErrorContains(t, do(namesake, "a", ""), "its own Config.Name")
		require.ErrorContains(t, do(orders, "a", Name), "Request.Reconciler")
		require.ErrorContains(t, do(openBank(t, via, first.target, Config{Name: "absent"}), "a", ""), "Config.Reconcilers")
		for _, b := range []*bank{first, namesake, orders} {
			b.requirePayments(0)
		}
		require.NoError(t, do(openBank(t, via, first.target, Config{}), "a", Name), "another pool on the same database")

		orders.commit = func(commit func() error) error { return errors.Join(commit(), errors.New("reply lost")) }
		require.ErrorIs(t, do(orders, request.Key, ""), store.ErrInDoubt)
		require.True(t, orders.retry(runner).Replayed)
		orders.requirePayments(1)
	}, viaSQLite, viaPgx)
}
