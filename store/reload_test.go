package store_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
)

func (n *node) reload(settings ...setting) error {
	var cfg store.Config
	var runner store.RunnerConfig
	for _, set := range settings {
		set(&cfg, &runner)
	}
	return n.Reload(n.rig.Context(), cfg, runner)
}

func TestReloadBringsBackAKeyThatWasDropped(t *testing.T) {
	t.Parallel()
	n := newRig(t).start(keyring(t, "a"))
	first := n.pay("first")
	require.ErrorIs(t, n.reload(keyring(t, "b")), store.ErrSettings)
	require.NoError(t, n.reload(keyring(t, "b", "a")))
	second := n.pay("second")

	require.NoError(t, n.reload(keyring(t, "b")))
	assert.Equal(t, second, n.pay("second"))
	_, err := n.try("first")
	require.ErrorIs(t, err, store.ErrUnavailable)

	require.NoError(t, n.reload(keyring(t, "b", "a")))
	res, err := n.try("first")
	require.NoError(t, err)
	assert.Equal(t, first, string(res.Response.Body))
}

func TestARemovedReconcilerCanBeNamedAndComeBack(t *testing.T) {
	t.Parallel()
	var askedOld atomic.Bool
	bank := store.Reconciler{Name: "bank", Ask: func(context.Context, store.Record) (store.Verdict, error) {
		askedOld.Store(true)
		return store.Verdict{}, nil
	}}
	n := newRig(t).start(reconcilers(bank))
	require.NoError(t, n.reload())
	_, known := n.Store().Reconciler("bank")
	assert.False(t, known)
	// This stands for a request that began under the settings before.
	req := request("k")
	req.Reconciler = "bank"
	n.give(req, store.Verdict{})

	bank.Ask = func(context.Context, store.Record) (store.Verdict, error) { return executed("found"), nil }
	require.NoError(t, n.reload(reconcilers(bank)))
	n.awaitState("k", store.Completed)
	assert.False(t, askedOld.Load())

	bank.Fences = true
	require.ErrorIs(t, n.reload(reconcilers(bank)), store.ErrInvalid)
}

func TestReloadNeedsNoEtcd(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(keyring(t, "a"))
	g.env.StopEtcd()
	require.NoError(t, n.reload(keyring(t, "a", "b"), func(_ *store.Config, c *store.RunnerConfig) { c.MaxOpen = 1 }))
}
