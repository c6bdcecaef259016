package api

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
)

func post(ctx context.Context, path, body string) *http.Request {
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, path, strings.NewReader(body))
	r.Header.Set("Authorization", "Bearer secret")
	return r
}

// FuzzClaim checks that a claim is either its caller's mistake, or within its bounds and its
// tenant, and that white space makes no other claim of it.
func FuzzClaim(f *testing.F) {
	f.Add(`{"token":"t1","endpoint":"pay","key":"k","payload":{"b":1.0,"a":[null]},"ttl_seconds":1.5,"wait_seconds":0,"labels":{"order":"1"}}`)
	f.Add(`{"token":"t1","endpoint":"pay","key":"k","flow":"checkout","payload":1,"tenant":"acme","max_execution_seconds":86400}`)
	f.Add(`{"token":"t1","endpoint":"POST /","key":"k","http":{"query":"a=1","content_type":"application/json","content_encoding":"gzip",` +
		`"body_base64":"H4sIAAAAAAAAA6uuBQBDv6ajAgAAAA=="}}`)
	s := &service{cfg: Config{State: &State{}, Wait: new(time.Second), MaxExecution: time.Minute, MaxBody: 1 << 20, MaxBuffered: 4 << 20}}
	f.Fuzz(func(t *testing.T, body string) {
		read := func(body string) (claim, error) {
			return (&exchange{service: s, w: httptest.NewRecorder(), r: post(t.Context(), "/", body), grant: "acme"}).readClaim()
		}
		c, err := read(body)
		require.Zero(t, s.cfg.State.buffered.Load())
		if err != nil {
			var p *protocol.Problem
			require.ErrorAs(t, err, &p)
			require.Equal(t, 4, p.Status()/100)
			return
		}
		require.Equal(t, "acme", c.Tenant)
		require.NoError(t, protocol.CheckKey(c.Key))
		require.True(t, min(c.ttl, c.MaxExecution) >= time.Second && max(c.ttl, c.MaxExecution) <= maxDuration && c.Wait >= 0 && c.Wait <= maxWait)

		var compact bytes.Buffer
		require.NoError(t, json.Compact(&compact, []byte(strings.TrimPrefix(body, "\ufeff"))))
		again, err := read(compact.String())
		require.NoError(t, err)
		require.Equal(t, c.Fingerprint, again.Fingerprint)
	})
}

// FuzzFlowCalls sends one body to each call about a running flow. None may be taken for the store's
// failure, which its caller would repeat for ever.
func FuzzFlowCalls(f *testing.F) {
	f.Add("pay", `{"token":"t1"}`)
	f.Add("pay", `{"token":"t1","outcome":"executed","result":{"id":1},"declined":true}`)
	f.Add("pay", `{"token":"t1","outcome":"no_effect","ticket":"1.a","fenced":true,"reason":"r"}`)
	f.Add("pay", `{"token":"t1","outcome":"executed","status":201,"headers":{"A":["b"]},"body_base64":"AA==","labels":{"a":"b"}}`)
	f.Add("a/\x00", `{"token":"t1","max_execution_seconds":1,"rerun_window_seconds":9,"no_lookup":true}`)
	f.Add("pay", `{"endpoint":"pay","key":"other"}`)
	tokens, err := ParseTokens("secret acme")
	require.NoError(f, err)
	runner := storetest.New(f, storetest.WithConfig(func(c *store.Config) { c.Logger = slog.New(slog.DiscardHandler) }),
		storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.MaxOpenPerTenant = store.DefaultMaxOpen }))
	handler, err := New(runner, Config{Tokens: tokens})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, name, body string) {
		call := func(path, body string) int {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, post(t.Context(), path, body))
			if w.Code != http.StatusNoContent {
				var answer struct{ Code protocol.Code }
				require.NoError(t, json.Unmarshal(w.Body.Bytes(), &answer), path)
				require.True(t, w.Code < 500 || answer.Code == protocol.OutcomeUnknown, "%s: %s", path, w.Body)
			}
			return w.Code
		}
		key, segment := rand.Text(), strings.ReplaceAll(url.PathEscape(cmp.Or(name, "pay")), ".", "%2E")
		claim := "/v1/claims/" + store.NewID("acme", "pay", key).String()
		require.Equal(t, http.StatusCreated, call("/v1/claims", `{"token":"t1","endpoint":"pay","flow":"f","payload":1,"key":"`+key+`"}`))
		require.Equal(t, http.StatusCreated, call(claim+"/steps/pay", `{"token":"t1"}`))
		for _, path := range []string{
			claim + "/steps/" + segment + "/finish", claim + "/steps/" + segment, claim + "/heartbeat", claim + "/finish", "/v1/flows/" + segment + "/resume", "/v1/cancel",
		} {
			call(path, body)
		}
		call(claim+"/steps/pay/finish", `{"token":"t1","outcome":"executed"}`)
		call(claim+"/finish", `{"token":"t1","outcome":"executed","status":200}`)
	})
}
