package config

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
)

const gatewayLines = "upstream: http://127.0.0.1:3000\ntenant: single\n"

var withSecret = []string{"IDEM_RECONCILE_SECRET=c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0"}

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func plan(environ []string, args ...string) (*Plan, error) {
	s, flags := New(), pflag.NewFlagSet("", pflag.ContinueOnError)
	s.Expose(flags, Groups...)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if err := s.Load(environ); err != nil {
		return nil, err
	}
	return s.Plan(slog.New(slog.DiscardHandler))
}

func mustPlan(t *testing.T, text string, environ []string, args ...string) *Plan {
	t.Helper()
	p, err := plan(environ, append(args, "--config", write(t, "idem.yaml", text))...)
	require.NoError(t, err)
	return p
}

func TestFlagsWinThenVariables(t *testing.T) {
	s := mustPlan(t, gatewayLines+"wait: 1s\nretention: 1d\nhot-window: 1m\nregion: eu\ncors-origins: [https://file.example]\n",
		[]string{"IDEM_WAIT=2s", "IDEM_RETENTION=2d", "IDEM_REGION=", "IDEM_CORS_ORIGINS=https://a.example, https://b.example"},
		"--wait", "0").Settings
	require.Zero(t, s.Wait)
	require.Equal(t, 48*time.Hour, s.Runner.Retention)
	require.Equal(t, time.Minute, s.Runner.HotWindow)
	require.Equal(t, "eu", s.Runner.Region, "an empty variable is unset")
	require.Equal(t, []string{"https://a.example", "https://b.example"}, s.CORSOrigins, "a list is replaced, not joined")
}

func TestEverySettingHasAVariableAndAKey(t *testing.T) {
	samples := map[string]string{
		"bool": "true", "N": "7", "SIZE": "8MiB", "DURATION": "3d", "HOST:PORT": ":1", "NETWORKS": "10.0.0.1",
		"MODE": "observe", "LEVEL": "debug", "FORMAT": "json", "STATUSES": "409",
	}
	New().flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name == "config" {
			return
		}
		text, ok := samples[flag.Value.Type()]
		if !ok {
			text = filepath.Join(t.TempDir(), "x")
		}
		byFlag, byVariable, byKey := New(), New(), New()
		require.NoError(t, byFlag.flags.Set(flag.Name, text))
		require.NoError(t, byVariable.Load([]string{Variable(flag.Name) + "=" + text}))
		require.NoError(t, byKey.Load([]string{"IDEM_CONFIG=" + write(t, "idem.yaml", flag.Name+": '"+text+"'")}))
		values := func(s *Settings) Settings {
			s.File, s.section = "", section{}
			return *s
		}
		require.NotEqual(t, values(New()), values(byFlag), flag.Name)
		require.Equal(t, values(byFlag), values(byVariable), flag.Name)
		require.Equal(t, values(byFlag), values(byKey), flag.Name)
	})
}

func TestDurationsAndSizes(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"7d": 168 * time.Hour, "7D": 168 * time.Hour, "1d12h": 36 * time.Hour, "1.5h": 90 * time.Minute, " 250ms ": 250 * time.Millisecond, "0": 0,
	} {
		got := time.Duration(-1)
		require.NoError(t, Duration(&got, 0).Set(text))
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{"10", "3M", "-1s", "soon", "999999999d", ""} {
		require.Error(t, Duration(new(time.Duration), 0).Set(text), text)
	}
	for text, want := range map[string]int64{"10MiB": 10 << 20, "10 mib": 10 << 20, "1MB": 1e6, "1.5KiB": 1536, "650": 650} {
		var got int64
		require.NoError(t, Size(&got, 1, 1<<30).Set(text))
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{"1,5MiB", "0", "2GiB", "-1", "big"} {
		require.Error(t, Size(new(int64), 1, 1<<30).Set(text), text)
	}
}

func TestTheSampleLoads(t *testing.T) {
	const path = "../../../../docs/idem.sample.yaml"
	p, err := plan(nil, "--config", path)
	require.NoError(t, err)
	require.Equal(t, filepath.Join(filepath.Dir(path), "idem-data"), p.Store.Member.Dir)
	require.Equal(t, "api-key:Authorization", p.Store.Config.TenantRule)
	require.Equal(t, 155*time.Second, p.ShutdownTimeout, "the slowest route decides")

	routes := p.Gateway.Server.Routes
	require.NotNil(t, routes[0].Validate)
	require.NotNil(t, routes[4].Tenant)
	routes[0].Validate, routes[4].Tenant = nil, nil
	wait := new(10 * time.Second)
	require.Equal(t, []server.Route{
		{
			Pattern: "POST /v1/charges", Wait: wait, Reconciler: "sqltx", ScopeHeaders: []string{"Stripe-Account"}, IgnoreFields: []string{"/metadata/sent_at"},
			Labels: map[string]string{"order": "body:/order_id", "charge": "response:/id"},
		},
		{
			Pattern: "POST /v1/payouts", KeyQuery: "requestId", Wait: new(time.Duration(0)), Reconciler: "rerun", RerunWindow: 20 * time.Hour, MaxExecution: 75 * time.Second,
			FreeStatuses: []int{409}, DoubtStatuses: []int{424}, FinalStatuses: []int{501},
		},
		{Pattern: "POST /v1/cards", Wait: wait, KeyFields: []string{"/idempotency_key"}, DiscardBodies: true, Reconciler: "none"},
		{Pattern: "POST /webhooks/bank", Wait: wait, KeyFields: []string{"/transfer_id", "/status"}, Webhook: true},
		{Pattern: "POST /app/checkout", Wait: wait, KeyHeader: "Request-Id", NoFingerprint: true, SelfService: new(true)},
		{Pattern: "POST /v1/search", Wait: wait, Mode: server.Off},
	}, routes)

	sample, err := os.ReadFile(path)
	require.NoError(t, err)
	manual, err := os.ReadFile("../../../../docs/configuration.md")
	require.NoError(t, err)
	newRoute("").flags.VisitAll(func(flag *pflag.Flag) {
		require.Contains(t, string(sample), " "+flag.Name+": ")
		require.Contains(t, string(manual), "`"+flag.Name+"`")
	})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = gatewayLines + "default-mode: optional\nroutes:\n  - match: POST /pay\n    keep-bodies: false\n    mode: required\n"
	want := mustPlan(t, clean, nil).Gateway
	for name, text := range map[string]string{
		"BOM":         "\ufeff" + clean,
		"CRLF":        strings.ReplaceAll(clean, "\n", "\r\n"),
		"blank lines": "\n\n" + strings.ReplaceAll(clean, "\n", "  \n\n"),
		"markers":     "---\n" + clean + "---\n",
		"letter case": strings.NewReplacer("default-mode: optional", "DEFAULT_MODE: Optional", "routes", "Routes", "keep-bodies: false", "Keep_Bodies: No", "single", "Single").Replace(clean),
		"no value":    clean + "wait:\n",
	} {
		require.Equal(t, want, mustPlan(t, text, nil).Gateway, name)
	}
}

func TestRoutesCanShareSettings(t *testing.T) {
	routes := mustPlan(t, gatewayLines+`routes:
  - &slow {match: POST /a, max-execution: 2m, ignore-fields: ["a,b"]}
  - <<: *slow
    match: POST /b
`, nil).Gateway.Server.Routes
	require.Equal(t, "POST /b", routes[1].Pattern)
	require.Equal(t, 2*time.Minute, routes[1].MaxExecution)
	require.Equal(t, []string{"a,b"}, routes[1].IgnoreFields)
}

func TestARoutesReconcilerKeepsItsNameWhenItMoves(t *testing.T) {
	names := func(routes string) (names []string) {
		for _, r := range mustPlan(t, gatewayLines+"routes:\n"+routes, withSecret).Gateway.Server.Routes {
			names = append(names, r.Reconciler)
		}
		return names
	}
	before := names("- {match: POST /a, reconcile: 'http://us/a'}\n- {match: POST /b, reconcile: 'http://us/b'}")
	after := names("- {match: POST /b, reconcile: 'http://eu/b'}\n- {match: POST  /a, reconcile: 'http://eu/a'}")
	require.NotEqual(t, before[0], before[1])
	require.Equal(t, before, []string{after[1], after[0]})
}

func TestMistakesNameTheirLine(t *testing.T) {
	const route = "routes:\n  - match: POST /pay\n"
	for text, want := range map[string]string{
		"retension: 7d":                                       `idem.yaml:3: unknown key "retension": did you mean retention?`,
		"wait: 10":                                            "idem.yaml:3: wait: write a duration with its unit",
		"retention: 500ms":                                    "idem.yaml:3: retention: it must be at least 1s",
		"Tenant: api-key":                                     "idem.yaml:3: tenant is already set on line 2",
		"wait: [1s]":                                          "idem.yaml:3: wait: it takes one value",
		"region: a\n\twait: 1s":                               "not valid YAML: at or after line 3",
		"---\nwait: 1s":                                       "idem.yaml:4: a second YAML document",
		"config: other.yaml":                                  "idem.yaml:3: a config file cannot name another",
		"cors-origins: [shop.example]":                        "idem.yaml:3: cors-origins: ",
		"max-buffered: 1MiB":                                  "idem.yaml:3: max-buffered: ",
		"reconcile: sqltx":                                    "idem.yaml:3: reconcile: only a route can ask for sqltx",
		"free-statuses: [99]":                                 "idem.yaml:3: free-statuses: 99 is not a status",
		"reconcile: http://billing.test/r":                    "idem.yaml:3: reconcile: a reconciler off loopback needs a secret",
		route + "    reconcile: http://10.0.0.1":              "idem.yaml:5: reconcile: a reconciler off loopback needs a secret",
		route + "    tenant: header:X-Shop":                   "idem.yaml:5: tenant: whoever can set X-Shop",
		route + "    reconcile: orders":                       "idem.yaml:5: reconcile: use an http(s) URL",
		"events: http://billing.test/e":                       "idem.yaml:3: events: a receiver off loopback needs a secret",
		"events: /events":                                     "idem.yaml:3: events: ",
		"audit-retention: 1d":                                 "idem.yaml:3: audit-retention: it includes the retention",
		"audit-retention: 1y\narchive: none":                  "idem.yaml:3: audit-retention: it needs an archive",
		"sqltx: [a.db, b.db]":                                 "idem.yaml:3: sqltx: two databases are named sqltx",
		"sqltx: rerun=a.db":                                   "idem.yaml:3: sqltx: the name rerun is",
		"sqltx: a=":                                           "idem.yaml:3: sqltx: ",
		"sqltx: a=a.db\nreconcile: a":                         "idem.yaml:4: reconcile: only a route can ask for a",
		"sqltx: a=a.db\n" + route + "    reconcile: sqltx":    "idem.yaml:6: reconcile: sqltx needs",
		"upstream-health: healthz":                            "idem.yaml:3: upstream-health: give a path",
		"reconcile: ftp://x":                                  "idem.yaml:3: reconcile: ",
		"archive: mysql://db":                                 "idem.yaml:3: archive: use a postgres:// URL",
		"archive-read: postgres://db":                         "idem.yaml:3: archive-read: a replica needs",
		"etcd: a:2379":                                        "--archive: with --etcd or --peers",
		"etcd: a:2379\ndata-dir: d":                           "idem.yaml:3: etcd: a store is in an outside cluster or in a data directory",
		"name: us":                                            "idem.yaml:3: name: it needs --peers too",
		"api-listen: ':1'":                                    "idem.yaml:3: api-listen: it needs --api-tokens too",
		"admin-tokens: absent":                                "idem.yaml:3: admin-tokens: ",
		"encryption-keys: idem.yaml":                          "idem.yaml:3: encryption-keys: ",
		"tls-cert: c.pem":                                     "idem.yaml:3: tls-cert: it needs --tls-key too",
		"upstream-cacert: idem.yaml":                          "idem.yaml:3: upstream-cacert: the file has no PEM certificate",
		"routes: POST /pay":                                   "idem.yaml:3: routes is a list",
		"routes:\n  - mode: off":                              "idem.yaml:4: this route needs a pattern",
		"routes:\n  - &a {<<: *a}":                            "idem.yaml:4: expected lines of",
		"routes:\n  - match: POST pay{":                       "idem.yaml:4: match: ",
		route + "  - match: POST /pay":                        "idem.yaml:5: match: ",
		route + "    mod: off":                                `idem.yaml:5: unknown key "mod": did you mean mode?`,
		route + "    mode: maybe":                             "idem.yaml:5: mode: use one of",
		route + "    tenant: jwt:sub":                         "idem.yaml:5: tenant: ",
		route + "    schema: absent.json":                     "idem.yaml:5: schema: ",
		route + "    scope-headers: Cookie":                   "idem.yaml:5: scope-headers: Cookie is a credential",
		route + "    free-statuses: [99]":                     "idem.yaml:5: free-statuses: 99 is not a status",
		route + "    free-statuses:\n    - x":                 "idem.yaml:6: free-statuses: ",
		route + "    reconcile: sqltx":                        "idem.yaml:5: reconcile: sqltx needs the ledger's database",
		route + "    reconcile: rerun":                        "idem.yaml:4: rerun-window: rerun needs a window",
		route + "    key-field: [/a, /a]":                     "idem.yaml:5: key-field: /a is listed twice",
		route + "    key-query: id\n    key-header: Id":       "idem.yaml:5: key-query: the key comes from only one",
		route + "    webhook: true\n    fingerprint: true":    "idem.yaml:6: fingerprint: a webhook has none",
		route + "    webhook: true\n    final-statuses: 400":  "idem.yaml:6: final-statuses: a webhook stores only a 2xx",
		route + "    labels: {order: /id}":                    "idem.yaml:5: labels: label order: write body:",
		route + "    self-service: true\n    tenant: api-key": "idem.yaml:5: self-service: the tenant rule api-key verifies nobody",
		route + "    rerun-window: 1h":                        "idem.yaml:5: rerun-window: it needs 'reconcile: rerun'",
	} {
		_, err := plan(nil, "--config", write(t, "idem.yaml", gatewayLines+text+"\n"))
		require.ErrorContains(t, err, want, text)
		require.ErrorAs(t, err, new(*Error), text)
	}
}

func TestAnOverriddenMistakeIsStillFound(t *testing.T) {
	_, err := plan(nil, "--wait=1s", "--config", write(t, "idem.yaml", gatewayLines+"wait: soon\n"))
	require.ErrorContains(t, err, "idem.yaml:3: wait")
}

func TestVariables(t *testing.T) {
	_, err := plan([]string{"IDEM_MAX_BODY=large"})
	require.ErrorContains(t, err, "IDEM_MAX_BODY: write a size")
	require.Equal(t, []string{"IDEM_TENNANT"}, New().StrayVariables(
		[]string{"IDEM_TENNANT=x", "IDEM_TENANT=x", "IDEM_PORT_80_TCP=x", "IDEM_SERVICE_HOST=x", "HOME=/"}))
}

func TestASecretFileMayHaveABOMAndCRLF(t *testing.T) {
	p := mustPlan(t, gatewayLines+"etcd: a:2379\nnamespace: pay\narchive: NONE\netcd-user: idem\n", nil,
		"--etcd-password-file", write(t, "password", "\ufeffhunter2\r\n"))
	require.Equal(t, "hunter2", p.Store.Etcd.Password)
	require.Equal(t, ArchiveNone, p.Store.Archive)
}

func TestTheGatewayGetsItsSettings(t *testing.T) {
	p := mustPlan(t, gatewayLines+`free-statuses: [409]
reconcile: http://localhost:3000/main
routes:
  - {match: POST /a, reconcile: "http://[::1]:3000/a"}
  - {match: POST /b, reconcile: none}
`, []string{"IDEM_DOUBT_STATUSES=424,499"}, "--final-statuses", "501", "--upstream-health", "/healthz")
	s := p.Gateway.Server
	require.Equal(t, [][]int{{409}, {424, 499}, {501}}, [][]int{s.FreeStatuses, s.DoubtStatuses, s.FinalStatuses})
	require.Equal(t, "/healthz", p.Gateway.HealthPath)
	require.Equal(t, []string{"http://localhost:3000/main", "http://[::1]:3000/a"}, p.Gateway.Private)
}

func TestShutdownCoversTheListening(t *testing.T) {
	for maxExecution, want := range map[string]time.Duration{"1s": 76 * time.Second, "60s": 135 * time.Second, "2m": 255 * time.Second} {
		require.Equal(t, want, mustPlan(t, gatewayLines, nil, "--max-execution", maxExecution).ShutdownTimeout)
	}
}

func TestAHeaderRuleNeedsTrustedProxies(t *testing.T) {
	args := []string{"--upstream", "http://127.0.0.1:3000", "--tenant", "header:X-Tenant"}
	_, err := plan(nil, args...)
	require.ErrorContains(t, err, "--trusted-proxies")
	require.ErrorContains(t, err, "overwrites that header")
	_, err = plan(nil, append(args, "--trusted-proxies", "127.0.0.1")...)
	require.NoError(t, err)
}

func TestSeveralLedgers(t *testing.T) {
	const hosts = "postgres://a,b/db?target_session_attrs=primary"
	p := mustPlan(t, gatewayLines+`sqltx: ["`+hosts+`", Orders=orders.db]
routes:
  - {match: POST /a, reconcile: sqltx}
  - {match: POST /b, reconcile: Orders}
`, nil)
	require.Equal(t, []Ledger{{"sqltx", hosts}, {"Orders", filepath.Join(filepath.Dir(p.Settings.File), "orders.db")}}, p.Store.Ledgers)
	require.Equal(t, "sqltx", p.Gateway.Server.Routes[0].Reconciler)
	require.Equal(t, "Orders", p.Gateway.Server.Routes[1].Reconciler)

	want := []Ledger{{"sqltx", "./a=b.db"}, {"orders", hosts}}
	require.Equal(t, want, mustPlan(t, gatewayLines, nil, "--sqltx", "./a=b.db", "--sqltx", "orders="+hosts).Store.Ledgers)
	require.Equal(t, want, mustPlan(t, gatewayLines, []string{"IDEM_SQLTX=./a=b.db\norders=" + hosts}).Store.Ledgers)
}

func TestSelfServiceIsRefusedWithAPIKeys(t *testing.T) {
	_, err := plan(nil, "--upstream", "http://127.0.0.1:3000", "--tenant", "api-key", "--self-service")
	require.ErrorContains(t, err, "--self-service: the tenant rule api-key verifies nobody")
}
