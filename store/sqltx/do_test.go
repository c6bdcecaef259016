package sqltx

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
)

var (
	request   = store.Request{Tenant: "acme", Endpoint: "POST /pay", Key: "key", Fingerprint: store.Fingerprint{7}, Wait: time.Minute}
	requestID = store.NewID(request.Tenant, request.Endpoint, request.Key)
)

// retry is a caller that follows the advice of ErrInDoubt.
func (b *bank) retry(runner *store.Runner) (result store.Result) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		result, err := b.Do(b.t.Context(), runner, request, pay)
		if !errors.Is(err, store.ErrInDoubt) || time.Now().After(deadline) {
			require.NoError(b.t, err)
			return result
		}
	}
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
