package limits

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func requireOverloaded(t *testing.T, got reply) {
	t.Helper()
	requireRefusal(t, got, http.StatusServiceUnavailable, "OVERLOADED", "same key")
	require.NotEmpty(t, got.retryAfter)
}

// flood sends n new keys at once, and returns when each is held upstream or refused.
func (r *rig) flood(t *testing.T, n int, req request) (refused []string, rest <-chan reply) {
	req.target = heldPath
	replies := r.sendMany(n, req)
	for range n {
		select {
		case <-r.held:
		case got := <-replies:
			requireOverloaded(t, got)
			require.Zero(t, r.ran(got.key))
			refused = append(refused, got.key)
		}
	}
	return refused, replies
}

func (r *rig) requireAnswered(t *testing.T, n int, replies <-chan reply) {
	t.Helper()
	for range n {
		r.requireRanOnce(t, <-replies)
	}
}

func TestBufferedBytesAreBounded(t *testing.T) {
	const (
		maxBuffered = 256 << 20
		callers     = 128 // together, a quarter more than the cap
	)
	wide := []byte("{")
	for i := range 900_000 {
		wide = fmt.Appendf(wide, `"%06d":0,`, i)
	}
	for name, req := range map[string]request{
		"wide JSON": jsonTo("", string(wide)+strings.Repeat(" ", maxBody-len(wide)-5)+`"":0}`),
		"plain":     {body: filler(maxBody)},
		"gzip":      {header: asGzip, body: gzipped(filler(maxBody))},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			refused, replies := r.flood(t, callers, req)
			admitted := callers - len(refused)
			require.Positive(t, admitted)
			require.LessOrEqual(t, admitted*maxBody, maxBuffered)
			r.requireUnused(t, refused[0]) // ordinary payments go on meanwhile

			r.release()
			r.requireAnswered(t, admitted, replies)
			req.key, req.target = refused[1], heldPath
			r.requireRanOnce(t, r.send(req))
		})
	}
}

// The default counts would take more connections than a process may usually open.
const (
	perTenant = 100
	inAll     = 150
	extra     = 10
)

// shares has what two tenants get, in turn, when each asks for too much.
var shares = []struct {
	tenant string
	gets   int
}{{"first", perTenant}, {"second", inAll - perTenant}}

func TestOpenAttemptsAreBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t, "--max-open", fmt.Sprint(inAll), "--max-open-per-tenant", fmt.Sprint(perTenant))
	done := r.send(request{})
	var open []<-chan reply
	var lastRefused string
	for _, share := range shares {
		refused, replies := r.flood(t, share.gets+extra, request{tenant: share.tenant})
		require.Len(t, refused, extra)
		open, lastRefused = append(open, replies), refused[0]
	}
	r.requireRanOnce(t, r.send(request{key: done.key})) // replays go on

	r.release()
	for i, share := range shares {
		r.requireAnswered(t, share.gets, open[i])
	}
	r.requireRanOnce(t, r.send(request{key: lastRefused, tenant: "second", target: heldPath}))
}

func TestWaitersAreBounded(t *testing.T) {
	t.Parallel()
	r := newRig(t, "--max-waiters", fmt.Sprint(inAll), "--max-waiters-per-tenant", fmt.Sprint(perTenant))
	var first, waiting []<-chan reply
	for _, share := range shares {
		req := request{key: newKey(), tenant: share.tenant, target: heldPath}
		first = append(first, r.sendMany(1, req))
		select {
		case <-r.held:
		case got := <-first[len(first)-1]:
			t.Fatalf("the first request did not run: %+v", got)
		}
		duplicates := r.sendMany(share.gets+extra, req)
		for range extra {
			requireOverloaded(t, <-duplicates)
		}
		waiting = append(waiting, duplicates)
	}
	r.requireRanOnce(t, r.send(request{})) // new keys go on

	r.release()
	for i, share := range shares {
		r.requireAnswered(t, 1, first[i])
		r.requireAnswered(t, share.gets, waiting[i])
	}
}
