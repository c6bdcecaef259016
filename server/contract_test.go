package server_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/internal/contract"
	"github.com/idem/idem/store"
)

func TestContract(t *testing.T) {
	t.Parallel()
	contract.RunHTTP(t, func(t *testing.T, runner *store.Runner, tenant server.TenantFunc, config server.Config, handler http.Handler) http.Handler {
		protect, err := server.Middleware(runner, tenant, config)
		require.NoError(t, err)
		return protect(handler)
	})
}
