package format

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
)

// The records of format 1 belong to the first settings that protect anything, as after a restart.
func TestOnlyTheFirstProtectingMiddlewareInheritsFormat1(t *testing.T) {
	ofFormat1(t, func(t *testing.T, f fixture) {
		runner, state := f.load(t).Start(), &server.State{}
		for inherited, config := range []server.Config{
			{DefaultMode: server.Observe}, {}, {Routes: []server.Route{{Pattern: "/later", KeyHeader: "Other"}}},
		} {
			config.State = state
			_, err := server.Middleware(runner, func(*http.Request) (string, error) { return "acme", nil }, config)
			require.NoError(t, err)
			require.Len(t, runner.Scopings().Stored(), min(inherited, 1))
		}
	})
}
