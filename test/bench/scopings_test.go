package bench

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	tenants "github.com/idem/idem/server/tenant"
)

func asStripe(n int64) http.Header {
	hex := keyOf(n)
	return http.Header{
		"Content-Type": {"application/json"}, "Authorization": {"Bearer sk_live_0123456789abcdef"}, "Stripe-Account": {tenant},
		"Idempotency-Key": {hex[:8] + "-" + hex[8:12] + "-" + hex[12:16] + "-" + hex[16:20] + "-" + hex[20:32]},
	}
}

// BenchmarkGuards alternates between two gateways, each on a new server, that get the same
// requests and make the same ids. One looks for twins, and under a second scoping that gives
// each request another id. The other looks at the request's own id alone.
func BenchmarkGuards(b *testing.B) {
	rules, err := tenants.New("api-key", tenants.Config{})
	require.NoError(b, err)
	start := func(b *testing.B, guarded bool) operation {
		runner, upstream := loneIdem(b), startUpstream(b)
		front := func(rule server.TenantFunc, routes ...server.Route) operation {
			handler, err := gateway.New(runner, rule, gateway.Config{Upstream: upstream.URL, Server: server.Config{Routes: routes}})
			require.NoError(b, err)
			return postWith(b, handler, asStripe)
		}
		byAccount := server.Route{Pattern: endpoint, ScopeHeaders: []string{"Stripe-Account"}}
		if !guarded {
			// A wrapped rule is code, which has no twins.
			return front(func(r *http.Request) (string, error) { return rules.Main()(r) }, byAccount)
		}
		post := front(rules.Main(), byAccount)
		require.NoError(b, front(rules.Main())(b.Context(), -1))
		require.NoError(b, post(b.Context(), -2))
		require.Len(b, status(b, runner).Scopings, 2)
		return post
	}
	rates := map[string][]float64{}
	for range *rounds {
		for _, name := range []string{"unguarded", "guarded"} {
			b.Run(name, func(b *testing.B) {
				r := timed(b, callers, start(b, name == "guarded"))
				rates[name] = append(rates[name], r.rate)
				report(b, map[string]float64{"keys/s": r.rate, "p50-ms": millis(r.p50)})
			})
		}
	}
	if len(rates) == 2 {
		fmt.Printf("guarded / unguarded: %.2fx\n", median(rates["guarded"])/median(rates["unguarded"]))
	}
}
