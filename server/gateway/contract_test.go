package gateway_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/server/internal/contract"
	"github.com/idem/idem/store"
)

func TestContract(t *testing.T) {
	t.Parallel()
	contract.RunHTTP(t, func(t *testing.T, runner *store.Runner, tenant server.TenantFunc, config server.Config, handler http.Handler) http.Handler {
		front, err := gateway.New(runner, tenant, gateway.Config{Upstream: newUpstream(t, handler.ServeHTTP).URL, Server: config})
		require.NoError(t, err)
		return front
	})
}
