package e2e

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/idem/idem/test/proc"
)

// lossyNetwork delivers every request, and drops each key's first answers.
func lossyNetwork(t *testing.T, target string, drops int) string {
	to, err := url.Parse(target)
	require.NoError(t, err)
	var mu sync.Mutex
	seen := map[string]int{}
	proxy := httputil.NewSingleHostReverseProxy(to)
	proxy.ModifyResponse = func(resp *http.Response) error {
		mu.Lock()
		defer mu.Unlock()
		key := resp.Request.Header.Get("Idempotency-Key")
		if seen[key]++; seen[key] <= drops {
			return errors.New("dropped")
		}
		return nil
	}
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	network := httptest.NewServer(proxy)
	t.Cleanup(network.Close)
	return network.URL
}

// payWithStripe leaves the keys and the retries to the SDK, and returns the charges' ids.
func payWithStripe(t *testing.T, url string, payments int) []string {
	client := stripe.NewClient(apiKey, stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL: &url, MaxNetworkRetries: stripe.Int64(3), EnableTelemetry: new(false),
		LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	})))
	ids := make([]string, payments)
	var customers sync.WaitGroup
	for i := range ids {
		customers.Go(func() {
			charge, err := client.V1Charges.Create(t.Context(), &stripe.ChargeCreateParams{Amount: stripe.Int64(2500), Currency: stripe.String("usd")})
			if assert.NoError(t, err) {
				ids[i] = charge.ID
			}
		})
	}
	customers.Wait()
	return ids
}

func TestStripeChargesOnceWhileAnswersAreDropped(t *testing.T) {
	t.Parallel()
	const payments, drops = 25, 2
	b := newBank(t)
	server := proc.Serve(t, b.flags("--data-dir", t.TempDir(), "--log-level", "debug")...)
	ids := payWithStripe(t, lossyNetwork(t, server.Gateway, drops), payments)

	require.Len(t, b.charges, payments)
	for key, count := range b.charges {
		require.Equal(t, 1, count, key)
		require.Contains(t, ids, "ch_"+key+"_1")
	}
	require.Contains(t, get(server.Admin+"/metrics").body, `idem_requests_total{outcome="replayed",route=""} 50`)
	server.Stop(t)
	require.NotContains(t, server.Log(), apiKey)
	require.NotContains(t, server.Log(), cardNumber)
}

// Without this, the test above could pass on a network that drops nothing.
func TestStripeChargesTwiceWithoutIdem(t *testing.T) {
	t.Parallel()
	b := newBank(t)
	payWithStripe(t, lossyNetwork(t, b.URL, 1), 1)
	require.Len(t, b.charges, 1)
	for _, count := range b.charges {
		require.Equal(t, 2, count)
	}
}
