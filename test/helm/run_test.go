package helm

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/plainetcd"
	"github.com/idem/idem/test/proc"
)

const lostEtcd = "the archive belongs to a store that this etcd does not have"

// newUpstream returns values that name an API which numbers its charges.
func newUpstream(t *testing.T) string {
	var charges atomic.Int64
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "charge ", charges.Add(1)) }))
	t.Cleanup(upstream.Close)
	return "upstream: " + upstream.URL
}

// pay returns the body of the first answer that does not ask for a retry.
func (p *pod) pay(scheme, key, body string) (answer string) {
	p.t.Helper()
	testenv.Await(p.t, func() bool {
		var status int
		status, answer = p.send(http.MethodPost, scheme, "gateway", "/v1/charges", body, http.Header{
			"Idempotency-Key": {key}, "Authorization": {"Bearer sk_test_0123456789abcdef"}, "Content-Type": {"application/json"},
		})
		return status != http.StatusServiceUnavailable && status != http.StatusConflict
	}, "an answer to "+key)
	return answer
}

// addPeerCerts does what the chart tells a user who has none.
func (c *cluster) addPeerCerts(r release) (peers []string) {
	advice := regexp.MustCompile(`idem (cluster certs) --dir certs --peers (\S+)\n.*\n.* secret generic (\S+) --from-file=certs`).
		FindStringSubmatch(render(c.t, releaseName).Stderr)
	require.NotNil(c.t, advice)
	dir, list := c.t.TempDir(), c.resolve(r, advice[2])
	require.Zero(c.t, proc.Run(c.t, append(strings.Fields(advice[1]), "--dir", dir, "--peers", list)...).Code)
	c.addSecret(advice[3], dir)
	return strings.Split(list, ",")
}

func TestAnEmbeddedClusterAndItsLostVolumes(t *testing.T) {
	t.Parallel()
	upstream, archive := newUpstream(t), pgtest.Database(t)
	r, c := install(t, upstream), newCluster(t, map[string]string{"idem/archive": archive})
	peers := c.addPeerCerts(r)
	pods := c.startAll(r)
	for _, p := range pods {
		p.awaitProbes()
	}
	for _, p := range pods {
		require.Equal(t, "charge 1", p.pay("http", "k", `{}`))
	}
	require.Len(t, decode[struct{ Members []struct{} }](t, []byte(pods[0].exec("status", "-o", "json"))).Members, 3)

	pods[2].Kill()
	c.start(install(t, upstream, "storeNamespace: other"), 2).requireRefusal("add a namespace on purpose")
	delete(c.claims, "data-idem-2")
	c.start(r, 2).requireRefusal("this member has lost its data")
	pods[0].exec("cluster", "remove", "idem-2")
	pods[0].exec("cluster", "add", peers[2])
	pods[2] = c.start(r, 2)
	pods[2].awaitProbes()
	require.Equal(t, "charge 1", pods[2].pay("http", "k", `{}`))

	testenv.Await(t, func() bool {
		status := decode[struct{ Archive map[string]any }](t, []byte(pods[0].exec("status", "-o", "json")))
		return status.Archive["copied_through"] != 0.0 && status.Archive["lag_seconds"] == 0.0
	}, "the archive has the payment")
	for _, p := range pods {
		p.Kill()
	}
	clear(c.claims)
	// Two members give the third its quorum however long it takes, as their restarts would.
	recovery := install(t, upstream, "embedded: {recovery: true}")
	pods = []*pod{c.start(recovery, 0), c.start(recovery, 1)}
	c.start(r, 2).requireRefusal(lostEtcd)
	pods[0].exec("reopen")
	reopened := c.start(r, 2)
	reopened.awaitProbes()
	require.Equal(t, "charge 1", reopened.pay("http", "k", `{}`))
	require.Equal(t, "charge 2", reopened.pay("http", "new", `{}`))
}

// newEtcd returns values that name a new, plain etcd.
func newEtcd(t *testing.T) string {
	return fmt.Sprintf(`{embedded: {certsSecret: ""}, etcd: {replicas: 2, endpoints: [%q]}}`, plainetcd.Start(t))
}

func TestGatewaysOnAnOutsideEtcd(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef0123456789abcdef"
	c, certs := newCluster(t, map[string]string{"idem/archive": pgtest.Database(t), "idem/tokens": token + " acme\n"}), t.TempDir()
	require.Zero(t, proc.Run(t, "cluster", "certs", "--dir", certs, "--peers", "site=https://127.0.0.1:1").Code)
	c.addSecret("tls", certs)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM([]byte(c.secret("tls", "ca.pem"))))
	c.client.Transport = &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots}}
	upstream, values := newUpstream(t), `
secrets:
  api-tokens: {name: idem, key: tokens}
  tls-cert: {name: tls, key: site.pem}
  tls-key: {name: tls, key: site-key.pem}
serviceMonitor: {enabled: true, tlsConfig: {serverName: idem.example.com}}
settings: {drain-delay: 0, max-body: 10000000}
files: {charge.json: '{"required": ["amount"]}'}
routes:
  - {match: POST /v1/charges, schema: charge.json, labels: {order: "body:/order # {{ id }}"}}
  - {match: POST /v1/search, mode: off}
`
	r := install(t, upstream, values, newEtcd(t))
	require.Contains(t, r.Notes, "Gateway: https://idem.shop.svc:80\nKey API: https://idem.shop.svc:8082\n")
	scrape := r.find(t, "ServiceMonitor", releaseName).Spec.Endpoints[0]
	for _, p := range c.startAll(r) {
		p.awaitProbes()
		require.Contains(t, p.pay("https", "empty", `{}`), "INVALID_PAYLOAD")
		require.Equal(t, "charge 1", p.pay("https", "k", `{"amount": 1}`))
		status, body := p.send(http.MethodPost, "https", "api", "/v1/flows/checkout/resume", `{"token": "a run"}`,
			http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}})
		require.Equal(t, http.StatusNoContent, status, body)
		_, metrics := p.send(http.MethodGet, scrape.Scheme, scrape.Port, scrape.Path, "", http.Header{})
		require.Contains(t, metrics, `idem_requests_total{outcome="invalid_payload",route="POST /v1/charges"} 1`)
		p.Stop(t)
	}
	c.start(install(t, upstream, values, newEtcd(t)), 0).requireRefusal(lostEtcd)
}

func TestTheGracePeriodCoversTheSlowestRoute(t *testing.T) {
	t.Parallel()
	for _, values := range []string{
		`routes: []`,
		`{routes: [], settings: {Max_Execution: 1.5m, wait: 0, drain-delay: 20s}}`,
		`{routes: [{match: POST /a, max-execution: 1h30m}, {match: POST /b, wait: 500ms}], settings: {wait: 1m}}`,
		`settings: {shutdown-timeout: 1d}`,
		`{upstream: "", tenant: "", routes: [], secrets: {api-tokens: {name: idem, key: tokens}}}`,
	} {
		r, c := install(t, values), newCluster(t, map[string]string{"idem/archive": "postgres://127.0.0.1/idem", "idem/tokens": strings.Repeat("0123abcd", 4) + " acme"})
		c.addPeerCerts(r)
		needed := decode[struct {
			Seconds float64 `json:"shutdown_seconds"`
		}](t, []byte(c.schedule(r, 0).exec("config", "check", "-o", "json"))).Seconds
		require.InDelta(t, needed+10, r.workload(t).Spec.Template.Spec.TerminationGracePeriodSeconds, 1, values)
	}
}
