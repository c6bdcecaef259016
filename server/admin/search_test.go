package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

func TestWhatASearchMayMean(t *testing.T) {
	for text, want := range map[string]string{
		"1042":         "[order=1042 customer=1042]",
		"#7":           "[order=#7 order=7 customer=#7 customer=7]",
		"order=1042":   "[order=1042]",
		"order = 1042": "[order=1042]",
		"Order: 1042":  "[order=1042 customer=Order: 1042]",
		"order-1042":   "[order=order-1042 customer=order-1042]",
		"invoice=9":    "[invoice=9 order=invoice=9 customer=invoice=9]",
		"a\nb":         "[]",
	} {
		assert.Equal(t, want, fmt.Sprint(labelsMeant(text, []string{"order", "customer"})), text)
	}
}

func TestTimelineHasEachAttemptOnce(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	first := store.Record{Fence: 1, State: store.InDoubt, StartedAt: at(1), DoubtedAt: at(2), Cause: "timeout"}
	late := first
	late.Status, late.Response = 201, &store.Response{Status: 201}
	second := store.Record{Fence: 2, State: store.Failed, Status: 402, StartedAt: at(4), FinishedAt: at(5)}
	assert.Equal(t, []moment{
		{Kind: claimed, At: at(1), Fence: 1},
		{Kind: inDoubt, At: at(2), Reason: "timeout"},
		{Kind: "no_effect", At: at(3), Fence: 1, By: "night shift", Authenticated: "on-call"},
		{Kind: claimed, At: at(4), Fence: 2},
		{Kind: finished, At: at(5), Status: 402},
		{Kind: "conflict", At: at(6), Fence: 1, Status: 201, HasResponse: true},
	}, timelineOf(&second, []store.LogEntry{
		{Kind: store.LogNoEffect, At: at(3), By: "night shift", Authenticated: "on-call", Attempt: first},
		{Kind: store.LogConflict, At: at(6), Attempt: late},
	}))
}

// FuzzLabelsMeant checks that a label is found both by its value alone and as NAME=VALUE.
func FuzzLabelsMeant(f *testing.F) {
	for _, seed := range []string{"1042", "#7", "Order: 1042", "invoice=9", "a\nb"} {
		f.Add(seed)
	}
	names := []string{"order", "customer"}
	f.Fuzz(func(t *testing.T, text string) {
		meant := labelsMeant(text, names)
		if label, err := record.ParseLabel("order=" + text); err == nil {
			require.Contains(t, labelsMeant(label.String(), names), label)
			if lower := strings.ToLower(text); !strings.Contains(lower, "order") && !strings.Contains(lower, "customer") {
				require.Contains(t, meant, label)
			}
		}
	})
}

// FuzzQueries checks that a search, a filter or a page's cursor is answered or called a mistake,
// and is never taken for the store's failure.
func FuzzQueries(f *testing.F) {
	p := newPort(f)
	id := p.run("acme", "k", doubted("timeout")).ID.String()
	p.run("acme", "paid", executed(201))
	f.Add("q=" + id + "&limit=1&cause=timeout&tenant=acme")
	f.Add("q=order%3D1%00%ff&label=order%3D1&since=2026-03-01T14:30&until=0000-01-01T00:00")
	f.Add("q=paid&from=-1." + id + "." + id)
	f.Fuzz(func(t *testing.T, query string) {
		for _, path := range []string{"/api/keys", "/api/dead-letters"} {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)
			r.URL.RawQuery = query
			r.Header.Set("Authorization", "Bearer "+viewerToken)
			p.handler.ServeHTTP(w, r)
			require.Contains(t, []int{http.StatusOK, http.StatusBadRequest}, w.Code, w.Body.String())
			require.True(t, json.Valid(w.Body.Bytes()), w.Body.String())
			require.NotContains(t, w.Body.String(), "onerror", "a viewer sees no response")
		}
	})
}
