package findings

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestASourceHasNothingSecret(t *testing.T) {
	for _, c := range []struct{ target, agent, request, client string }{
		{"/v1/payment_intents/pi_3Nx9/capture?key=hush", "Stripe/v1 GoBindings/85.0.0", "POST /v1/payment_intents/*/capture", "Stripe/v1"},
		{"/v71/paymentMethods/", "okhttp/4.12.0", "POST /v71/paymentMethods", "okhttp/4.12.0"},
		{"/hooks/xKqTbWmZpLrVnYcD/ann@shop.example/4242", "shop/sk_live_123 (token=hush)", "POST /hooks/*/*/*", "shop"},
		{"/", "sk_live_123", "POST /", ""},
		{"/pay%0Aforged", "node", "POST /*", "node"},
		{strings.Repeat("/ab", 1000), strings.Repeat("a", 1000), "POST " + strings.Repeat("/ab", maxSegments) + "/*", ""},
	} {
		r := httptest.NewRequest(http.MethodPost, c.target, nil)
		r.Header.Set("User-Agent", c.agent)
		assert.Equal(t, Source{"/", c.request, "acme", c.client}, SourceOf(r, "/", "acme"))
	}
}

func TestLinesAndMemoryAreBounded(t *testing.T) {
	var l Log
	now, steady := time.Now(), finding{message: "steady"}
	assert.Equal(t, []int{1, 0, 2}, []int{l.count(steady, now), l.count(steady, now), l.count(steady, now.Add(repeatAfter))})

	now = now.Add(time.Hour)
	lines := 0
	for i := range 2 * maxFindings {
		lines += l.count(finding{cause: strconv.Itoa(i)}, now)
	}
	assert.Equal(t, burst, lines)
	assert.Len(t, l.tallies, maxFindings)

	late := finding{message: "late"}
	assert.Equal(t, []int{0, 2}, []int{l.count(late, now), l.count(late, now.Add(time.Second))}, "one that got no line has it later")
}
