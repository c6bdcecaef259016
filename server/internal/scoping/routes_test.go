package scoping_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
)

func (f *fleet) single() server.TenantFunc {
	single, err := f.rules("api-key").Func("single")
	require.NoError(f, err)
	return single
}

func TestAnOldWebhookRouteBecomesAWebhook(t *testing.T) {
	f := newFleet(t, shortWindow)
	event := func(id, status string, delivery int) payment {
		return payment{target: "/hook", body: fmt.Sprintf(`{"id":%q,"status":%q,"delivery":%d}`, id, status, delivery)}
	}
	before := f.start("api-key", server.Route{Pattern: "POST /hook", KeyField: "/id", Tenant: f.single(), NoFingerprint: true, FreeStatuses: []int{400}})
	require.Equal(t, "charge 1", before.pay(event("a", "pending", 1)))
	same := f.start("api-key", server.Route{Pattern: "POST /hook", KeyField: "/id", Webhook: true})
	require.Equal(t, "charge 2", same.pay(event("b", "pending", 1)))
	assert.Len(t, f.scopings(), 1, "the ids are the same")

	finer := f.start("api-key", server.Route{Pattern: "POST /hook", KeyFields: []string{"/id", "/status"}, Webhook: true})
	require.Equal(t, "charge 3", finer.pay(event("c", "pending", 1)))
	require.Equal(t, "charge 4", finer.pay(event("c", "paid", 1)))
	check := func() {
		for _, i := range []*instance{before, same, finer} {
			for n, p := range []payment{event("a", "pending", 2), event("b", "pending", 2), event("c", "pending", 2), event("c", "paid", 2)} {
				assert.Equal(t, fmt.Sprint("charge ", n+1), i.pay(p))
			}
		}
	}
	check()
	f.awaitEvicted()
	check()
}

func TestARouteWithTheMainRuleAndAFingerprintBecomesAWebhook(t *testing.T) {
	f := newFleet(t)
	require.Equal(t, "charge 1", f.start("api-key").pay(charge("a")))
	after := f.start("api-key", server.Route{Pattern: "POST /v1/charges", KeyField: "/ref", Webhook: true})
	assert.Equal(t, "charge 1", after.pay(charge("a").of(`{"ref":"a","delivery":2}`)))
	assert.Equal(t, "PAYLOAD_MISMATCH", after.pay(charge("a").of(`{"ref":"another event"}`)), "only the earlier key is the same")
}

func TestAProgramThatDropsItsWebhookStaysReady(t *testing.T) {
	f := newFleet(t)
	require.Equal(t, "charge 1", f.mount(f.Start(), inCode, server.Route{Pattern: "POST /hook", Webhook: true}).pay(charge("a").to("/hook")))
	after := f.mount(f.Start(), inCode)
	assert.Equal(t, "charge 2", after.pay(charge("b")))
	assert.NoError(t, after.runner.Ready())
}

func TestASignedBodyIsComparedByItsPayload(t *testing.T) {
	f := newFleet(t)
	signed := func(key string, amount, try int) payment {
		payload := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"amount":%d,"jti":"%d"}`, amount, try))
		return charge(key).of(fmt.Sprintf("e30.%s.signature%d", payload, try)).with("Content-Type", "application/jwt")
	}
	before := f.start("api-key")
	require.Equal(t, "charge 1", before.pay(signed("a", 50, 1)))
	require.Equal(t, "PAYLOAD_MISMATCH", before.pay(signed("a", 50, 2)))
	after := f.start("api-key", server.Route{Pattern: "POST /v1/charges", IgnoreFields: []string{"jti"}})
	assert.Equal(t, "charge 1", after.pay(signed("a", 50, 1)))
	require.Equal(t, "charge 2", after.pay(signed("b", 50, 1)))
	for _, i := range []*instance{before, after} {
		assert.Equal(t, "charge 2", i.pay(signed("b", 50, 2)))
		assert.Equal(t, "PAYLOAD_MISMATCH", i.pay(signed("b", 51, 2)))
	}
}

// cancel returns the key's state, or the code of a refusal.
func (i *instance) cancel(p payment) string {
	var answer struct{ State, Code string }
	require.NoError(i, json.Unmarshal(i.serve(p.of("").to("/_idem/cancel?endpoint="+url.QueryEscape("POST "+p.target))).Body.Bytes(), &answer))
	return answer.State + answer.Code
}

func selfServed(r server.Route) server.Route {
	r.Pattern, r.SelfService = "POST /v1/charges", new(true)
	return r
}

func TestACancelFindsAPaymentFromBeforeARotation(t *testing.T) {
	f := newFleet(t)
	require.Equal(t, "charge 1", f.start("api-key").pay(charge(uuid)))
	after := f.start("auth:/v1/me", selfServed(server.Route{}))
	assert.Equal(t, "COMPLETED", after.cancel(charge(uuid)))
	assert.Equal(t, "CREDENTIAL_CHANGED", after.cancel(rotated(charge(uuid))))
	assert.Equal(t, "CANCELLED", after.cancel(rotated(charge("1"+uuid))))
}

func TestACancelGoesByTheKeyThatEachScopingReads(t *testing.T) {
	f := newFleet(t)
	both := func(key string) payment { return charge("sdk-"+key).with("Request-Id", key) }
	require.Equal(t, "charge 1", f.start("auth:/v1/me").pay(both("a")))
	byHeader := f.start("auth:/v1/me", selfServed(server.Route{KeyHeader: "Request-Id"}))
	require.Equal(t, "charge 2", byHeader.pay(both("b")))
	assert.Equal(t, "COMPLETED", byHeader.cancel(both("a")))
	assert.Equal(t, "COMPLETED", byHeader.cancel(both("b")))
	assert.Equal(t, "COMPLETED", byHeader.cancel(charge("b")))

	byQuery, inQuery := f.start("auth:/v1/me", selfServed(server.Route{KeyQuery: "requestId"})), charge("").to("/v1/charges?requestId=c")
	assert.Equal(t, "CANCELLED", byQuery.cancel(inQuery))
	assert.Equal(t, "KEY_CANCELLED", byQuery.pay(inQuery))

	joined := f.start("auth:/v1/me", server.Route{Pattern: "POST /v1/charges", KeyFields: []string{"ref", "currency"}})
	require.Equal(t, "charge 3", joined.pay(charge("d")))
	assert.Equal(t, "TENANT_UNAVAILABLE", byHeader.cancel(charge("d")), "its record has a key that no caller knows")
}

func TestSelfServiceReachesNoRouteOnWhichAnyoneCouldCancel(t *testing.T) {
	f := newFleet(t)
	protect, err := server.Middleware(f.Start(), f.rules("auth:/v1/me").Main(), server.Config{SelfService: true, Routes: []server.Route{
		{Pattern: "POST /hook", Webhook: true}, {Pattern: "POST /open", Tenant: f.single()}, {Pattern: "POST /joined", KeyFields: []string{"a", "b"}},
	}})
	require.NoError(t, err)
	i := &instance{fleet: f, handler: protect(http.NotFoundHandler())}
	for target, want := range map[string]string{
		"/hook": "NOT_FOUND", "/HOOK/": "NOT_FOUND", "/open": "NOT_FOUND", "/joined": "NOT_FOUND", "/v1/charges": "CANCELLED",
		"/v1/charges Stripe-Account=acct_1": "INVALID_REQUEST", "/v1/charges#x": "INVALID_REQUEST", "http://shop.test/v1/charges": "INVALID_REQUEST",
	} {
		assert.Equal(t, want, i.cancel(charge("a").to(target)), target)
	}
	w := httptest.NewRecorder()
	i.handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/_idem/cancel?endpoint=POST+/v1/charges", nil))
	assert.Equal(t, http.StatusMethodNotAllowed, w.Code)
}
