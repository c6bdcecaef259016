package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

const (
	operatorToken = "operator-0123456789abcdef"
	viewerToken   = "viewer-0123456789abcdef"
	endpoint      = "POST /v1/charges"
	secretBody    = `{"id":"ch_1","note":"<img src=x onerror=alert(2)>"}`
)

// port is an admin port on a real store.
type port struct {
	*httptest.Server
	t        testing.TB
	handler  *Handler
	env      *storetest.Env
	runner   *store.Runner
	registry *prometheus.Registry
}

func loadTokens(t testing.TB, text string) (*Tokens, error) {
	path := filepath.Join(t.TempDir(), "tokens")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return LoadTokens(path)
}

func newPort(t testing.TB, options ...storetest.Option) *port {
	tokens, err := loadTokens(t, "\uFEFF# staff\r\n\r\n"+operatorToken+" on-call Operator\r\n"+viewerToken+"\tsupport\tviewer\r\n")
	require.NoError(t, err)
	quiet := slog.New(slog.DiscardHandler)
	p := &port{t: t, registry: prometheus.NewRegistry()}
	p.env = storetest.NewEnv(t, storetest.WithConfig(func(c *store.Config) { c.Logger, c.TenantRule = quiet, "api-key" }),
		storetest.WithReconcilers(store.Reconciler{
			Name: "empty-ledger", Fences: true,
			Ask:   func(context.Context, store.Record) (store.Verdict, error) { return store.Verdict{}, nil },
			Finds: func(context.Context, store.Attempt) (bool, error) { return false, nil },
		}))
	p.runner = p.env.Start(append(options, storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.Registerer, c.Region = p.registry, "eu" }))...)
	p.handler = New(Config{Gatherer: p.registry, Tokens: tokens, Logger: quiet})
	p.handler.Ready(p.runner.Store())
	p.Server = httptest.NewServer(p.handler)
	t.Cleanup(p.Close)
	return p
}

func (p *port) run(tenant, key string, verdict store.Verdict) store.Result {
	result, err := p.runner.Do(p.t.Context(), store.Request{Tenant: tenant, Endpoint: endpoint, Key: key, MaxExecution: time.Hour},
		func(context.Context) store.Verdict { return verdict })
	assert.NoError(p.t, err)
	return result
}

func executed(status int) store.Verdict {
	return store.Verdict{Outcome: store.Executed, Response: store.Response{
		Status: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: []byte(secretBody),
	}}
}

func doubted(cause string) store.Verdict {
	v := executed(http.StatusBadGateway)
	v.Outcome, v.Reason = store.Unknown, cause
	return v
}

// call sends a GET, or with a body a POST. headers are names and values in turn.
func (p *port) call(token, path, body string, headers ...string) (int, string) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	r, err := http.NewRequest(method, p.URL+path, strings.NewReader(body))
	require.NoError(p.t, err)
	r.Header.Set("Authorization", "Bearer "+token)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response, err := p.Client().Do(r)
	require.NoError(p.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(p.t, err)
	return response.StatusCode, string(text)
}

func (p *port) expect(want int, token, path, body string, headers ...string) string {
	p.t.Helper()
	status, text := p.call(token, path, body, headers...)
	assert.Equal(p.t, want, status, "%s %s: %s", path, body, text)
	return text
}

func (p *port) state(id store.ID) store.State {
	record, _ := p.runner.Store().Get(p.t.Context(), id)
	return record.State
}

func resolvePath(r store.Result) string { return "/api/records/" + r.ID.String() + "/resolve" }

func verdictJSON(fence int64, rest string) string {
	return fmt.Sprintf(`{"fence":"%d","reason":"checked",%s}`, fence, rest)
}

func TestProbes(t *testing.T) {
	t.Parallel()
	p := newPort(t)
	h := New(Config{Gatherer: p.registry})
	statuses := func() (codes [3]int) {
		for i, path := range []string{"/healthz", "/readyz", "/quorumz"} {
			w := httptest.NewRecorder()
			h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
			codes[i] = w.Code
		}
		return codes
	}
	assert.Equal(t, [3]int{200, 503, 503}, statuses())
	h.Follow(p.runner)
	assert.Equal(t, [3]int{200, 200, 200}, statuses())
	for _, step := range []struct {
		rule string
		want int
	}{{"single", 503}, {"api-key", 200}} {
		tool := p.env.Open(storetest.WithConfig(func(c *store.Config) { c.TenantRule = "" }))
		require.NoError(t, tool.ChangeSettings(t.Context(), store.SettingsChange{TenantRule: &step.rule}))
		testenv.Await(t, func() bool { return statuses() == [3]int{200, step.want, step.want} })
	}

	assert.HTTPBodyContains(t, h.ServeHTTP, http.MethodGet, "/metrics", nil, "idem_requests_total")
	assert.HTTPBodyContains(t, h.ServeHTTP, http.MethodGet, "/", nil, "Config.Tokens")
	for _, path := range []string{"/", "/api/status", "/assets/main.js"} {
		assert.HTTPStatusCode(t, h.ServeHTTP, http.MethodGet, path, nil, http.StatusNotFound, "the console is off")
	}

	p.env.StopEtcd()
	var search sync.WaitGroup
	search.Go(func() { p.expect(503, viewerToken, "/api/keys?q=k", "") }) // and not an empty result
	assert.Equal(t, [3]int{200, 200, 503}, statuses())
	h.Drain()
	assert.Equal(t, [3]int{200, 503, 503}, statuses())
	search.Wait()
}

func TestTokenFileMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"\n" + operatorToken + " ana admin":     "line 2: write TOKEN NAME ROLE",
		"ana operator " + operatorToken:         "line 1: write TOKEN NAME ROLE",
		"# x\nana " + operatorToken + " viewer": "line 2: the token, which comes first, needs 16",
		"# nobody\n":                            "no token",
	} {
		_, err := loadTokens(t, text)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), operatorToken)
	}
}

func TestAccess(t *testing.T) {
	t.Parallel()
	p := newPort(t)
	letter := p.run("acme", "k", doubted("answered 502"))
	response, free := "/api/records/"+letter.ID.String()+"/response", verdictJSON(letter.Fence, `"outcome":"no_effect","force":true`)
	reads := []string{"/api/user", "/api/status", "/api/outcomes", "/api/keys?q=k", "/api/dead-letters"}

	for _, token := range []string{"", "wrong", viewerToken + "x"} {
		for _, path := range append(reads, response) {
			p.expect(401, token, path, "")
		}
		p.expect(401, token, resolvePath(letter), free)
	}
	for _, path := range reads {
		assert.NotContains(t, p.expect(200, viewerToken, path, ""), "ch_1")
	}
	p.expect(403, viewerToken, response, "")
	p.expect(403, viewerToken, resolvePath(letter), free)
	assert.Contains(t, p.expect(200, operatorToken, response, ""), "ch_1")

	for _, from := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "https://other.example"}} {
		p.expect(403, operatorToken, resolvePath(letter), free, from...)
		p.expect(403, operatorToken, response, "", from...)
	}
	assert.Equal(t, store.InDoubt, p.state(letter.ID))
}

func TestSignInLinkWorksOnce(t *testing.T) {
	h := New(Config{Tokens: NoTokens()})
	p := &port{t: t, Server: httptest.NewServer(h)}
	defer p.Close()
	code := func() string {
		link, err := url.Parse(h.SignInLink(p.URL, "demo", Viewer))
		require.NoError(t, err)
		assert.Equal(t, "/", link.RequestURI(), "no server's log gets the code")
		return strings.TrimPrefix(link.Fragment, "sign-in=")
	}
	first := code()
	p.expect(401, first, "/api/user", "")
	var session signedIn
	require.NoError(t, json.Unmarshal([]byte(p.expect(200, "", "/api/sign-in", `{"code":"`+first+`"}`)), &session))
	assert.JSONEq(t, `{"name":"demo","role":"viewer"}`, p.expect(200, session.Token, "/api/user", ""))
	p.expect(401, "", "/api/sign-in", `{"code":"`+first+`"}`)
	assert.Contains(t, p.expect(503, session.Token, "/api/status", ""), "starting")

	old := code()
	for digest, invited := range h.links.codes {
		invited.expires = invited.expires.Add(-linkLifetime - time.Second)
		h.links.codes[digest] = invited
	}
	p.expect(401, "", "/api/sign-in", `{"code":"`+old+`"}`)
}

func TestResolve(t *testing.T) {
	t.Parallel()
	p := newPort(t)
	letter := p.run("acme", "k", doubted("answered 502"))
	path, ran := resolvePath(letter), `"outcome":"executed","status":201,"headers":{"Content-Type":"text/plain"},"body":"paid"`
	for _, body := range []string{
		verdictJSON(0, ran), verdictJSON(letter.Fence, ran+`,"reason":" "`), verdictJSON(letter.Fence, `"outcome":"executed"`),
		verdictJSON(letter.Fence, `"outcome":"pending"`), verdictJSON(letter.Fence, `"outcome":"executed","status":201,"headers":{"Content-Type":"a\r\nb: c"}`), "{",
		verdictJSON(letter.Fence, `"outcome":"executed","status":204,"body":"paid"`),
	} {
		p.expect(400, operatorToken, path, body)
	}
	p.expect(409, operatorToken, path, verdictJSON(letter.Fence+1, ran))
	assert.Contains(t, p.expect(409, operatorToken, path, verdictJSON(letter.Fence, `"outcome":"no_effect"`)), `"too_early":true`)
	p.expect(200, operatorToken, path, verdictJSON(letter.Fence, ran+`,"dry_run":true`))
	require.Equal(t, store.InDoubt, p.state(letter.ID))

	p.expect(400, operatorToken, path, verdictJSON(letter.Fence, ran+`,"authenticated":"the boss"`))
	p.expect(200, operatorToken, path, verdictJSON(letter.Fence, ran+`,"by":" night shift "`))
	p.expect(409, operatorToken, path, verdictJSON(letter.Fence, ran))
	assert.Equal(t, store.Response{Status: 201, Header: http.Header{"Content-Type": {"text/plain"}}, Body: []byte("paid")},
		p.run("acme", "k", store.Verdict{}).Response)
	assert.Contains(t, p.expect(200, viewerToken, "/api/keys?q="+letter.ID.String(), ""), `"status":201,"reason":"checked","by":"night shift","authenticated":"on-call"`)
}

func TestListsAreBounded(t *testing.T) {
	t.Parallel()
	p := newPort(t)
	const (
		maxCauses = 50
		total     = 410
	)
	type group = record.Group
	oldest := p.run("first", "k", doubted("common"))
	var running errgroup.Group
	running.SetLimit(24) // More would queue past the limit of a claim on a busy machine.
	for i := range total - 1 {
		cause := "common"
		if i < 2*maxCauses {
			cause = fmt.Sprint("rare ", i)
		}
		running.Go(func() error { p.run(fmt.Sprint("tenant", i), "k", doubted(cause)); return nil })
	}
	require.NoError(t, running.Wait())

	var list struct {
		Total, Selected  int
		More             bool
		ByAge            []group `json:"by_age"`
		ByCause          []group `json:"by_cause"`
		Letters, Records []struct{ ID store.ID }
	}
	read := func(path string) {
		require.NoError(t, json.Unmarshal([]byte(p.expect(200, viewerToken, path, "")), &list))
	}
	read("/api/dead-letters")
	assert.Equal(t, total, list.Total)
	assert.Equal(t, total, list.ByAge[0].Count)
	assert.Len(t, list.Letters, pageSize)
	assert.Equal(t, oldest.ID, list.Letters[0].ID)
	assert.Len(t, list.ByCause, maxCauses+1)
	for _, cause := range []group{list.ByCause[0], list.ByCause[1]} {
		read("/api/dead-letters?cause=" + url.QueryEscape(cause.Name))
		assert.Equal(t, cause.Count, list.Selected)
	}
	read("/api/dead-letters?cause=rare+99")
	assert.Len(t, list.Letters, 1, "it has no group of its own")

	read("/api/keys?q=k")
	assert.True(t, list.More)
	assert.Len(t, list.Records, maxFound)

	for _, mistake := range []string{"label=1042", "since=yesterday", "from=2", "limit=51", "limit=0"} {
		p.expect(400, viewerToken, "/api/dead-letters?"+mistake, "")
	}
}

func TestStatusNamesATenantPastItsShare(t *testing.T) {
	t.Parallel()
	p := newPort(t, storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.MaxOpenPerTenant = 1 }))
	require.Contains(t, p.expect(200, viewerToken, "/api/status", ""), `"over_share":[]`, "the page maps over it")
	p.run("modest", "k", executed(201))
	_, err := p.runner.Claim(t.Context(), store.Request{Tenant: "hog", Endpoint: endpoint, Key: "k", MaxExecution: time.Hour}, "token", time.Hour)
	require.NoError(t, err)
	var status struct {
		OverShare []map[string]string `json:"over_share"`
	}
	testenv.Await(t, func() bool {
		require.NoError(t, json.Unmarshal([]byte(p.expect(200, viewerToken, "/api/status", "")), &status))
		return len(status.OverShare) == 1 && status.OverShare[0]["tenant"] == "hog"
	})
	assert.Contains(t, status.OverShare[0]["reason"], "open attempts or claims")
}
