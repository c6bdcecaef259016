package backend

import (
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store"
)

func TestOnlyAServerOnLoopbackCreatesALoneStore(t *testing.T) {
	s := config.New()
	s.DataDir, s.Upstream, s.Tenant = filepath.Join(t.TempDir(), "data"), "http://127.0.0.1:1", "single"
	spec, err := s.Store(slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	plan := &config.Plan{Settings: s, Store: spec}
	for _, listener := range []*string{&s.APIListen, &s.AdminListen, &s.Listen} {
		for address, local := range map[string]bool{"localhost:80": true, "[::1]:80": true, ":80": false, "[::]:80": false, "pay.example:80": false} {
			*listener = address
			require.Equal(t, local, CheckDir(plan) == nil, address)
		}
		*listener = "127.0.0.1:80"
	}
	s.Listen = "0.0.0.0:80"
	require.ErrorContains(t, CheckDir(plan), "`idem init`")
	require.NoDirExists(t, s.DataDir)

	b, err := Start(t.Context(), spec)
	require.NoError(t, err)
	defer b.Close()
	require.ErrorIs(t, b.CheckNamespace(t.Context(), plan), store.ErrNoStore, "etcd's data alone is no store")
	_, err = b.Create(t.Context())
	require.NoError(t, err)
	require.NoError(t, CheckDir(plan))
	require.NoError(t, b.CheckNamespace(t.Context(), plan))
}
