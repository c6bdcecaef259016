package webhook_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/webhook"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

func deadLetter() store.Event {
	return store.Event{Type: record.EventDeadLetter, At: time.Date(2026, 3, 1, 13, 0, 0, 0, time.FixedZone("", 3600)), Record: store.Record{
		ID: store.NewID("acme", "POST /v1/charges", "k"), Tenant: "acme", Endpoint: "POST /v1/charges", Key: "k", Fence: 7,
		State: store.InDoubt, Status: 502, Labels: store.Labels{"order": "1042"}, Response: &store.Response{Body: []byte("a card")},
	}}
}

func sender(t *testing.T, secret string, receiver http.Handler) func(context.Context, store.Event) error {
	srv := httptest.NewServer(receiver)
	t.Cleanup(srv.Close)
	send, err := webhook.NewSender(webhook.Config{URL: srv.URL + "?token=hunter2", Secret: secret})
	require.NoError(t, err)
	return send
}

func TestAnEventKeepsItsIDAndNoOtherHasIt(t *testing.T) {
	type message struct{ id, body string }
	messages := make(chan message, 1)
	send := sender(t, "", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		messages <- message{r.Header.Get("Webhook-Id"), string(body)}
	}))
	sent := func(change func(*store.Event)) message {
		e := deadLetter()
		change(&e)
		require.NoError(t, send(t.Context(), e))
		return <-messages
	}
	first := sent(func(*store.Event) {})
	require.JSONEq(t, `{"event_id":"`+first.id+`","type":"dead_letter","at":"2026-03-01T12:00:00Z","id":"`+deadLetter().Record.ID.String()+`",
		"key":"k","tenant":"acme","endpoint":"POST /v1/charges","labels":{"order":"1042"},"fence":7,"state":"IN_DOUBT","status":502}`, first.body)
	require.Equal(t, first, sent(func(e *store.Event) { e.At = e.At.UTC() }))

	freed := sent(func(e *store.Event) { e.Type, e.Freed, e.Record.Labels = record.EventVerdict, true, nil })
	require.Contains(t, freed.body, `"labels":{},"fence":7,"state":"FREE"}`)
	for _, other := range []message{
		freed,
		sent(func(e *store.Event) { e.Record.Fence++ }),
		sent(func(e *store.Event) { e.Record.ID[31]++ }),
		sent(func(e *store.Event) { e.At = e.At.Add(time.Microsecond) }),
	} {
		require.NotEqual(t, first.id, other.id)
	}
}

func TestOnlyA2xxTakesAnEvent(t *testing.T) {
	for status, taken := range map[int]bool{200: true, 202: true, 204: true, 302: false, 307: false, 404: false, 410: false, 500: false} {
		err := sender(t, secret, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/login" {
				w.Header().Set("Location", "/login")
				w.WriteHeader(status)
			}
		}))(t.Context(), deadLetter())
		require.Equal(t, taken, err == nil, "%d: %v", status, err)
	}
	err := sender(t, secret, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))(t.Context(), deadLetter())
	require.Error(t, err)
	require.NotContains(t, err.Error(), "hunter2")
}

func TestAReceiverHandlesOnlySignedEvents(t *testing.T) {
	handled := make(chan webhook.Event, 8)
	receiver, err := webhook.NewReceiver(secret, func(_ context.Context, e webhook.Event) error {
		if e.Type == record.EventConflict {
			return errors.New("the database is down")
		}
		handled <- e
		return nil
	})
	require.NoError(t, err)
	require.NoError(t, sender(t, secret, receiver)(t.Context(), deadLetter()))
	require.Equal(t, store.Labels{"order": "1042"}, (<-handled).Labels)

	require.ErrorContains(t, sender(t, secret, receiver)(t.Context(), store.Event{Type: record.EventConflict}), "500")
	require.ErrorContains(t, sender(t, "", receiver)(t.Context(), deadLetter()), "401")
	require.ErrorContains(t, sender(t, "YW5vdGhlcg==", receiver)(t.Context(), deadLetter()), "401")
	_, err = reconciler(t, webhook.Config{Secret: secret}, receiver.ServeHTTP).Ask(t.Context(), deadLetter().Record)
	require.ErrorContains(t, err, "400")
	large := httptest.NewRecorder()
	receiver.ServeHTTP(large, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(strings.Repeat(" ", 2<<20))))
	require.Equal(t, http.StatusRequestEntityTooLarge, large.Code)
	require.Empty(t, handled)

	for _, weak := range []string{"", " \n", "whsec_", "not base64"} {
		_, err := webhook.NewReceiver(weak, nil)
		require.ErrorIs(t, err, store.ErrInvalid)
	}
}

// FuzzReceiver checks that an event is handled only under its own signature, and in time. In
// signatures, a $ stands for the right one.
func FuzzReceiver(f *testing.F) {
	const event = `{"type":"verdict","labels":{"order":"1"},"at":"2026-03-01T12:00:00Z"}`
	f.Add("evt_1", int16(0), "v1,$", event)
	f.Add("a.1", int16(-200), "v1,AAAA v2,$ v1,$", event)
	f.Add("evt_1", int16(400), "v1,$", event)
	f.Add("", int16(0), "v1, v1 ,$", `{"id":"x"}`)
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, id string, age int16, signatures, body string) {
		handled := false
		receiver, err := webhook.NewReceiver(secret, func(context.Context, webhook.Event) error { handled = true; return nil })
		require.NoError(t, err)
		synctest.Test(t, func(t *testing.T) {
			at, mac := strconv.FormatInt(time.Now().Unix()-int64(age), 10), hmac.New(sha256.New, key)
			fmt.Fprintf(mac, "%s.%s.%s", id, at, body)
			right := base64.StdEncoding.EncodeToString(mac.Sum(nil))
			signatures = strings.ReplaceAll(signatures, "$", right)
			w := httptest.NewRecorder()
			receiver.ServeHTTP(w, &http.Request{
				Header: http.Header{"Webhook-Id": {id}, "Webhook-Timestamp": {at}, "Webhook-Signature": {signatures}},
				Body:   io.NopCloser(strings.NewReader(body)),
			})
			timely := -300 <= age && age <= 300
			if !timely || !strings.Contains(signatures, "v1,"+right) {
				require.Equal(t, http.StatusUnauthorized, w.Code)
			} else if id != "" && slices.Contains(strings.Split(signatures, " "), "v1,"+right) {
				require.NotEqual(t, http.StatusUnauthorized, w.Code)
			}
			require.Equal(t, w.Code == http.StatusNoContent, handled)
		})
	})
}
