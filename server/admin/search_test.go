package admin

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/store"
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
