package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

const (
	alertRules = "../../docs/alerts.yml"
	alertTests = "testdata/alerts_test.yml"
	dashboard  = "../../deploy/grafana.json"
)

var metricName = regexp.MustCompile(`idem_\w+`)

func contentOf(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	result := proc.Command{Path: testenv.Need(t, "promtool", "prometheus"), Args: args, Dir: ".", Stdin: stdin}.Run(t)
	assert.Zero(t, result.Code, "%s%s", result.Stdout, result.Stderr)
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	promtool(t, "", "check", "rules", alertRules)
	promtool(t, "", "test", "rules", alertTests)

	rules, tests := contentOf(t, alertRules), contentOf(t, alertTests)
	for _, match := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		assert.Contains(t, tests, `{alertname="`+match[1]+`"`, "no test makes it fire")
	}
	for _, name := range metricName.FindAllString(rules, -1) {
		if name != "idem_build_info" && name != "idem_reconciles_total" {
			assert.Contains(t, tests, `metric="`+name+`"`, "no alert says that it is missing")
		}
	}
}

// prometheus is a real one that scrapes one idem, and evaluates the shipped rules.
type prometheus struct {
	t   *testing.T
	url string
}

func startPrometheus(t *testing.T, admin string) prometheus {
	rules, err := filepath.Abs(alertRules)
	require.NoError(t, err)
	config := write(t, fmt.Sprintf(`
global: {scrape_interval: 1s, scrape_timeout: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: payments, static_configs: [{targets: [%q]}]}]
`, rules, strings.TrimPrefix(admin, "http://")))
	address := testenv.FreeAddress(t)
	proc.Command{Path: testenv.Need(t, "prometheus", "prometheus"), Args: []string{
		"--config.file", config, "--storage.tsdb.path", t.TempDir(), "--web.listen-address", address,
	}}.Start(t).AwaitLog(t, "ready to receive web requests")
	return prometheus{t, "http://" + address}
}

// finds reports whether a query gives a number.
func (p prometheus) finds(query string) bool {
	p.t.Helper()
	got := get(p.url + "/api/v1/query?query=" + url.QueryEscape("("+query+") > -Inf"))
	require.Equal(p.t, http.StatusOK, got.status, "%s: %+v", query, got)
	return len(decode[struct{ Data struct{ Result []struct{} } }](p.t, got.body).Data.Result) > 0
}

// await calls meanwhile, which may be nil, until the query gives a number.
func (p prometheus) await(query string, meanwhile func()) {
	p.t.Helper()
	testenv.Await(p.t, func() bool {
		if meanwhile != nil {
			meanwhile()
		}
		return p.finds(query)
	}, query)
}

// TestAlertRules has the alerts' waiting times. Here it is enough that one is pending.
func TestSignalsInARealPrometheus(t *testing.T) {
	t.Parallel()
	b := newBank(t)
	var authDown, upstreamDown atomic.Bool
	services := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case path == "/auth" && !authDown.Load():
			w.Header().Set("X-Tenant-ID", "acme")
		case path == "/auth", path == "/reconcile", upstreamDown.Load(), strings.HasPrefix(r.Header.Get("Idempotency-Key"), "failing"):
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			b.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(services.Close)
	const bearer = "0123456789abcdef0123456789abcdef"
	config := write(t, `routes: [{match: "POST /v1/{kind}", wait: 0}, {match: "POST /slow", wait: 10ms, max-execution: 1h}]`)
	server := proc.Serve(t, "--upstream", services.URL, "--tenant", "auth:"+services.URL+"/auth", "--reconcile", services.URL+"/reconcile",
		"--data-dir", t.TempDir(), "--hot-window", "5m", "--breaker-failures", "2", "--breaker-cooldown", "1h",
		"--api-listen", "127.0.0.1:0", "--api-tokens", write(t, bearer+" acme"),
		"--config", config)
	p := startPrometheus(t, server.Admin)
	keys := 0
	payAnew := func(prefix string) answer { keys++; return pay(server.Gateway, fmt.Sprint(prefix, keys)) }
	keepPaying := func() { payAnew("new") }
	call := func(path, body string) string {
		got := send(plainClient, http.MethodPost, server.API+path, body, "Authorization: Bearer "+bearer, "Content-Type: application/json")
		require.Less(t, got.status, http.StatusMultipleChoices, got)
		return got.body
	}

	p.await(`idem_requests_total{route="POST /v1/{kind}", outcome="executed"} == 0`, nil)
	p.await(`idem_taking_new_keys == 1 and idem_hot_window_seconds == 300 and idem_oldest_dead_letter_age_seconds == 0`, nil)
	p.await(`idem_build_info{format="2", goversion=~"go.+", version!=""}`, nil)
	p.await(`rate(idem_requests_total{route="POST /v1/{kind}", outcome="executed"}[1m]) > 0`, keepPaying)
	p.await(`absent(ALERTS)`, nil)

	authDown.Store(true)
	p.await(`ALERTS{alertname="IdemAuthFailing", route="POST /v1/{kind}"}`, keepPaying)
	authDown.Store(false)

	upstreamDown.Store(true)
	p.await(`ALERTS{alertname="IdemUpstreamDown"} and on (job) ALERTS{alertname="IdemUpstreamFailing"}`, keepPaying)
	upstreamDown.Store(false)
	p.await(`idem_upstream_down == 0`, nil) // No key comes to start a probe.

	p.await(`idem_breakers_open == 1 and on (job) ALERTS{alertname="IdemBreakerOpen"}`, func() { payAnew("failing") })

	// A flow stops after a step, and nothing resumes it until later.
	const token = `"token": "the first run"`
	id := decode[record](t, call("/v1/claims", `{"endpoint": "checkout", "key": "k", "payload": 1, "flow": "checkout", "ttl_seconds": 3600, "max_execution_seconds": 3600, `+token+`}`)).ID
	call("/v1/claims/"+id+"/steps/reserve", `{`+token+`}`)
	call("/v1/claims/"+id+"/steps/reserve/finish", `{"outcome": "executed", "result": 1, `+token+`}`)
	p.await(`idem_flows{state="running"} == 1 and on (job) idem_remote_claims == 1`, nil)
	call("/v1/claims/"+id+"/finish", `{"outcome": "no_effect", `+token+`}`)
	p.await(`idem_flows{state="suspended"} == 1 and on (job) idem_flow_overdue_seconds > 0 and on (job) idem_remote_claims == 0`, nil)
	call("/v1/flows/checkout/resume", `{"token": "the second run"}`)
	p.await(`idem_flow_resumes_total == 1 and idem_flow_overdue_seconds == 0`, nil)

	p.await(`idem_dead_letters >= 2 and idem_oldest_dead_letter_age_seconds > 1 < 3600`, nil)
	p.await(`ALERTS{alertname="IdemReconcilerFailing"}`, nil)

	// A duplicate waits, so that every panel has something to show.
	slowly := func() answer {
		return send(plainClient, http.MethodPost, server.Gateway+"/slow", "", "Idempotency-Key: slow")
	}
	go func() {
		for slowly().status == http.StatusServiceUnavailable {
			t.Log("the slow request was refused, and is sent again")
		}
	}()
	<-b.charged
	p.await(`rate(idem_wait_seconds_count[1m]) > 0`, func() { slowly() })
	b.release()
	checkDashboard(t, p)
	checkNames(t, get(server.Admin+"/metrics").body)
	require.False(t, p.finds(`ALERTS{alertname="IdemMetricMissing"}`))

	require.NoError(t, os.WriteFile(config, []byte("routs: []"), 0o600))
	server.Signal(t, syscall.SIGHUP)
	p.await(`ALERTS{alertname="IdemReloadFailed"}`, nil)

	server.Kill()
	p.await(`ALERTS{alertname="IdemAbsent", job="payments"}`, nil)
}

// checkDashboard runs each query as Grafana would, and wants data from all.
func checkDashboard(t *testing.T, p prometheus) {
	board := decode[struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}](t, contentOf(t, dashboard))
	variables := strings.NewReplacer("$job", "payments", "$route", ".*", "$__rate_interval", "1h", "$__range", "3h")
	for _, variable := range board.Templating.List {
		if variable.Type == "query" {
			match := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(variables.Replace(variable.Query))
			require.NotNil(t, match, variable.Query)
			values := get(p.url + "/api/v1/label/" + match[2] + "/values?match[]=" + url.QueryEscape(match[1]))
			assert.NotEmpty(t, decode[struct{ Data []string }](t, values.body).Data, variable.Query)
		}
	}
	require.NotEmpty(t, board.Panels)
	for _, panel := range board.Panels {
		assert.Equal(t, panel.Type == "row", len(panel.Targets) == 0, panel.Title)
		for _, target := range panel.Targets {
			p.await(variables.Replace(target.Expr), nil)
		}
	}
}

// checkNames holds the rules and the docs to a real scrape. A rule about a series that does not
// exist would stay silent for ever.
func checkNames(t *testing.T, metrics string) {
	promtool(t, metrics, "check", "metrics")
	rules, docs := contentOf(t, alertRules), contentOf(t, "../../docs/observability.md")
	for _, name := range metricName.FindAllString(rules, -1) {
		assert.Regexp(t, `(?m)^`+name+`[ {]`, metrics)
	}
	for _, match := range regexp.MustCompile(`outcome=~?\\?"([\w|]+)`).FindAllStringSubmatch(rules+contentOf(t, dashboard), -1) {
		for outcome := range strings.SplitSeq(match[1], "|") {
			assert.Contains(t, metrics, `outcome="`+outcome+`"`)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE (idem_\w+)|outcome="(\w+)`).FindAllStringSubmatch(metrics, -1) {
		assert.Contains(t, docs, "`"+match[1]+match[2]+"`")
	}
}
