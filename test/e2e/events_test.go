package e2e

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/webhook"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

const eventSecret = "whsec_b25seSBmb3IgdGhlc2UgdGVzdHMgaGVyZQ=="

// inbox is an app's receiver of events. While it is failing, it sees them and takes none.
type inbox struct {
	*httptest.Server
	failing atomic.Bool

	mu             sync.Mutex
	taken, refused []webhook.Event
}

func newInbox(t *testing.T) *inbox {
	in := &inbox{}
	receiver, err := webhook.NewReceiver(eventSecret, func(_ context.Context, e webhook.Event) error {
		in.mu.Lock()
		defer in.mu.Unlock()
		if in.failing.Load() {
			in.refused = append(in.refused, e)
			return errors.New("failing")
		}
		in.taken = append(in.taken, e)
		return nil
	})
	require.NoError(t, err)
	in.Server = httptest.NewServer(receiver)
	t.Cleanup(in.Close)
	return in
}

func (in *inbox) flags() []string {
	return []string{"--events", in.URL + "/idem-events", "--reconcile-secret", eventSecret}
}

// await waits until a list has n different events, and returns them by their ids.
func (in *inbox) await(t *testing.T, list *[]webhook.Event, n int) map[string]webhook.Event {
	t.Helper()
	events := map[string]webhook.Event{}
	testenv.Await(t, func() bool {
		in.mu.Lock()
		defer in.mu.Unlock()
		for _, e := range *list {
			events[e.EventID] = e
		}
		return len(events) >= n
	}, "the events arrive")
	require.Len(t, events, n)
	return events
}

func eventsWaiting(t *testing.T, dir string) *int {
	return decode[struct {
		Events *int `json:"events_waiting"`
	}](t, idem(t, "status", "-o", "json", "--data-dir", dir)).Events
}

func TestEventsOutliveAKillAndAFailingReceiver(t *testing.T) {
	t.Parallel()
	b, in, dir := newBank(t), newInbox(t), t.TempDir()
	in.failing.Store(true)
	server := proc.Serve(t, b.flags(append(in.flags(), "--data-dir", dir, "--lease-ttl", "2s")...)...)
	require.Equal(t, http.StatusInternalServerError, pay(server.Gateway, "broken").status)
	refused := in.await(t, &in.refused, 1)
	require.Equal(t, charge("fine", false), pay(server.Gateway, "fine"))
	require.Regexp(t, `(?m)^idem_events_waiting 1$`, get(server.Admin+"/metrics").body)
	server.AwaitLog(t, "cannot deliver an event.*answered 500")
	require.Equal(t, http.StatusNotFound, send(plainClient, http.MethodPost, server.Gateway+"/idem-events", "{}", "Idempotency-Key: forged", "Authorization: Bearer "+apiKey).status)
	require.Zero(t, b.count("forged"))

	cut := b.paySlowly(t, server.Gateway, "slow")
	server.Kill()
	require.Error(t, (<-cut).err)
	idem(t, "keys", "resolve", lookUp(t, "broken", "--data-dir", dir).ID, "--status", "204", "--reason", "found", "--data-dir", dir)
	in.failing.Store(false)
	server.Restart(t).AwaitReady(t)

	var got []string
	taken := in.await(t, &in.taken, 3)
	for _, e := range taken {
		got = append(got, e.Key+" "+string(e.Type)+" "+e.State)
	}
	require.Equal(t, []string{"broken dead_letter IN_DOUBT", "broken verdict COMPLETED", "slow dead_letter IN_DOUBT"}, slices.Sorted(slices.Values(got)))
	require.Subset(t, taken, refused, "a repeat is the same event, also from another process")
	testenv.Await(t, func() bool { return *eventsWaiting(t, dir) == 0 })
}

func TestAReceiverThatNeverAnswersDelaysNoPayment(t *testing.T) {
	t.Parallel()
	called, done := make(chan struct{}, 1), make(chan struct{})
	silent := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		select {
		case called <- struct{}{}:
		default:
		}
		<-done
	}))
	defer silent.Close()
	defer close(done)
	b, dir := newBank(t), t.TempDir()
	server := proc.Serve(t, b.flags("--events", silent.URL+"/events", "--data-dir", dir)...)
	pay(server.Gateway, "broken-1")
	<-called
	require.Equal(t, http.StatusInternalServerError, pay(server.Gateway, "broken-2").status)
	require.Equal(t, charge("fine", false), pay(server.Gateway, "fine"))
	require.Regexp(t, `Events waiting +2\n`, idem(t, "status", "--data-dir", dir))
	server.Stop(t)

	require.Regexp(t, `Events waiting +2; no server has --events`, idem(t, "status", "--data-dir", dir))
	idem(t, "settings", "set", "--events", "off", "--data-dir", dir)
	require.Nil(t, eventsWaiting(t, dir))
}
