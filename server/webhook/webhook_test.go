package webhook_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/webhook"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

const secret = "whsec_b25seSBmb3IgdGhlc2UgdGVzdHMgaGVyZQ=="

func reconciler(t *testing.T, cfg webhook.Config, service http.HandlerFunc) store.Reconciler {
	srv := httptest.NewServer(service)
	t.Cleanup(srv.Close)
	cfg.URL = srv.URL + "?token=hunter2"
	r, err := webhook.New(cfg)
	require.NoError(t, err)
	return r
}

func ask(t *testing.T, answer string) (store.Verdict, error) {
	service := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, answer) }
	return reconciler(t, webhook.Config{}, service).Ask(t.Context(), store.Record{})
}

func TestQuestionIsSigned(t *testing.T) {
	verifier, err := standardwebhooks.NewWebhook(secret)
	require.NoError(t, err)
	record := store.Record{
		ID: store.NewID("acme", "POST /v1/charges", "k"), Tenant: "acme", Endpoint: "POST /v1/charges", Key: "k", Fence: 7,
		Cause: "answered 502", Status: 502, Labels: store.Labels{"order": "1042"},
		StartedAt: time.Date(2026, 3, 1, 13, 0, 0, 0, time.FixedZone("", 3600)),
	}
	ids := make(chan string, 2)
	r := reconciler(t, webhook.Config{Secret: secret + "\r\n"}, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.NoError(t, verifier.Verify(body, r.Header))
		assert.JSONEq(t, `{"id":"`+record.ID.String()+`","key":"k","tenant":"acme","endpoint":"POST /v1/charges",
			"labels":{"order":"1042"},"fence":7,"cause":"answered 502","status":502,"started_at":"2026-03-01T12:00:00Z"}`, string(body))
		ids <- r.Header.Get("Webhook-Id")
		_, _ = io.WriteString(w, `{"outcome":"pending"}`)
	})
	assert.False(t, r.Fences)
	for range 2 {
		v, err := r.Ask(t.Context(), record)
		require.NoError(t, err)
		assert.Equal(t, store.Unknown, v.Outcome)
	}
	assert.NotEqual(t, <-ids, <-ids)
}

func TestVerdicts(t *testing.T) {
	none := map[string][]string{}
	for answer, want := range map[string]store.Verdict{
		`{"outcome":"no_effect","fenced":true}`:             {Outcome: store.NoEffect, Fenced: true},
		`{"outcome":"no_effect"}`:                           {Outcome: store.NoEffect},
		"\ufeff{\"outcome\":\"No-Effect\",\"extra\":1}\r\n": {Outcome: store.NoEffect},
		`{"outcome":"executed","status":204}`:               {Outcome: store.Executed, Response: store.Response{Status: 204, Header: none}},
		`{"outcome":"executed","status":402,"body_base64":"AP8="}`: {
			Outcome: store.Executed, Response: store.Response{Status: 402, Header: none, Body: []byte{0, 255}},
		},
		`{"outcome":"executed","status":201,"body":"é","headers":{"content-type":"text/plain","Link":["</a>","</b>"],
		  "set-cookie":"s=1","Connection":"X-Hop","X-Hop":"1","Transfer-Encoding":"chunked","Content-Length":"99","Idempotency-Effect":"none"}}`: {
			Outcome: store.Executed, Response: store.Response{
				Status: 201, Header: map[string][]string{"Content-Type": {"text/plain"}, "Link": {"</a>", "</b>"}}, Body: []byte("é"),
			},
		},
	} {
		got, err := ask(t, answer)
		require.NoError(t, err, answer)
		assert.NotEmpty(t, got.Reason)
		got.Reason = ""
		assert.Equal(t, want, got)
	}
}

func TestBadVerdictsSettleNothingAndQuoteNothing(t *testing.T) {
	const executed = `{"outcome":"executed","status":201,`
	for answer, why := range map[string]string{
		``:                   "not JSON",
		`<html>4242`:         "not JSON",
		`["no_effect"]`:      "not a JSON object",
		`null`:               "outcome must be",
		`{"outcome":"4242"}`: "outcome must be",
		`{"outcome":"no_effect"}{"outcome":"pending"}`:      "not JSON",
		`{"outcome":"executed","outcome":"no_effect"}`:      "repeated",
		`{"outcome":"no_effect","status":201}`:              "contradicts",
		`{"outcome":"executed"}`:                            "status must be",
		`{"outcome":"executed","status":101}`:               "status must be",
		`{"outcome":"executed","status":600}`:               "status must be",
		`{"outcome":"executed","status":204,"body":"x"}`:    "cannot have a body",
		executed + `"body":{"card":4242}}`:                  `"/body" has the wrong type`,
		executed + `"body":"","body_base64":""}`:            "not both",
		executed + `"body_base64":"4242!"}`:                 "base64",
		executed + `"headers":{"A b":"x"}}`:                 "name",
		executed + `"headers":{"A":"4242\r\nB: c"}}`:        "line break",
		executed + `"headers":{"A":4242}}`:                  "wrong type",
		strings.Repeat(" ", protocol.MaxVerdict+1) + `null`: "at most 8 MiB",
	} {
		got, err := ask(t, answer)
		require.ErrorContains(t, err, why, "%.80s", answer)
		assert.NotContains(t, err.Error(), "4242")
		assert.Zero(t, got)
	}
}

func TestOnlyA200Counts(t *testing.T) {
	for _, status := range []int{201, 302, 307, 404, 500} {
		got, err := reconciler(t, webhook.Config{}, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/moved" {
				w.Header().Set("Location", "/moved")
				w.WriteHeader(status)
			}
			_, _ = io.WriteString(w, `{"outcome":"no_effect"}`)
		}).Ask(t.Context(), store.Record{})
		assert.ErrorContains(t, err, fmt.Sprint(status))
		assert.Zero(t, got)
	}

	_, err := reconciler(t, webhook.Config{Timeout: 10 * time.Millisecond}, func(http.ResponseWriter, *http.Request) {
		<-t.Context().Done()
	}).Ask(t.Context(), store.Record{})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestBadConfig(t *testing.T) {
	for _, cfg := range []webhook.Config{{}, {URL: "sqltx"}, {URL: "http://"}, {URL: "http://r.test", Secret: "hunter2!"}} {
		_, err := webhook.New(cfg)
		require.ErrorIs(t, err, store.ErrInvalid)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestSettlesDeadLetters(t *testing.T) {
	const maxExecution = time.Second
	r := reconciler(t, webhook.Config{}, func(w http.ResponseWriter, r *http.Request) {
		var q webhook.Question
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&q))
		v := protocol.Verdict{Outcome: "no_effect"}
		if q.Key == "charged" {
			v = protocol.Verdict{Outcome: "executed", Response: protocol.ResponseOf(store.Response{Status: 201, Body: []byte{255}})}
		}
		assert.NoError(t, json.NewEncoder(w).Encode(v))
	})
	runner := storetest.New(t, storetest.WithReconcilers(r))
	settle := func(key string) (res store.Result, runs int32) {
		var count atomic.Int32
		testenv.Await(t, func() bool {
			var err error
			res, err = runner.Do(t.Context(), store.Request{Key: key, Reconciler: r.Name, MaxExecution: maxExecution}, func(context.Context) store.Verdict {
				if count.Add(1) == 1 {
					return store.Verdict{}
				}
				return store.Verdict{Outcome: store.Executed}
			})
			return err == nil && res.Outcome == store.Executed
		})

		return res, count.Load()
	}

	res, runs := settle("charged")
	assert.EqualValues(t, 1, runs)
	assert.Equal(t, []byte{255}, res.Response.Body)

	start := time.Now()
	_, runs = settle("never arrived")
	assert.EqualValues(t, 2, runs)
	assert.GreaterOrEqual(t, time.Since(start), maxExecution, "no effect is not believed while the attempt may still run")
}

func ExampleVerdict_Parse() {
	var v protocol.Verdict
	answer := `{"outcome": "executed", "status": 201, "headers": {"location": "/ch_1", "Set-Cookie": "s=1"}, "body": "paid"}`
	if err := json.Unmarshal([]byte(answer), &v); err != nil {
		log.Fatal(err)
	}
	verdict, err := v.Parse()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(verdict.Outcome, verdict.Response.Status, verdict.Response.Header, string(verdict.Response.Body))
	// Output: executed 201 map[Location:[/ch_1]] paid
}
