package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/cmd/idem/internal/settle"
	"github.com/idem/idem/server/webhook"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest/testenv"
)

// counts returns the results that occurred in a bulk command's JSON.
func counts(t *testing.T, out string) map[settle.Result]int {
	t.Helper()
	got := map[settle.Result]int{}
	for _, item := range decode[struct{ Items []settle.Item }](t, out).Items {
		got[item.Result]++
	}
	return got
}

func (s *shop) deadLetters() int {
	status, err := s.runner.Store().Status(s.t.Context())
	assert.NoError(s.t, err)
	return status.DeadLetters
}

func TestFourThousandDeadLettersInOneCommand(t *testing.T) {
	testenv.Bulky(t)
	const total = 4000
	s := newShop(t, longAgo)
	lines := make([]string, total)
	var callers errgroup.Group
	callers.SetLimit(24) // More would queue past the limit of a claim on a busy machine.
	for i := range lines {
		callers.Go(func() error {
			r, err := s.runner.Do(t.Context(), request(strconv.Itoa(i)), func(context.Context) store.Verdict { return store.Verdict{} })
			verdict := []string{`"outcome":"no_effect"`, fmt.Sprintf(`"outcome":"executed","status":201,"body":"ch_%d"`, i)}[i%2]
			lines[i] = fmt.Sprintf(`{"id":"%s","fence":%d,%s}`, r.ID, r.Fence, verdict)
			return err
		})
	}
	require.NoError(t, callers.Wait())
	text := strings.Join(lines, "\n")
	resolve := []string{"keys", "resolve", "--from", write(t, text), "--reason", "the bank's file"}

	_, message := s.idem(exitUsage, append(resolve, "--from", write(t, text+"\n{}"))...)
	require.Contains(t, message, "line 4001")
	out, _ := s.idem(exitDone, append(resolve, "--dry-run")...)
	require.Contains(t, out, "4000 in all, 4000 would be settled")
	require.Equal(t, total, s.deadLetters())

	ctx, interrupt := context.WithCancel(t.Context())
	slow := s.start(ctx, "", append(resolve, "--rate", "20")...)
	testenv.Await(t, func() bool { return s.deadLetters() < total })
	slow.err.await(t, "settling: ")
	interrupt()
	out, message = slow.exits(t, exitFailed)
	require.Contains(t, out, "not reached")
	require.Contains(t, message, "safe to run the same command again")

	out, _ = s.idem(exitDone, append(resolve, "-o", "json")...)
	got := counts(t, out)
	require.Positive(t, got[settle.Already])
	require.Equal(t, total, got[settle.Already]+got[settle.Settled])
	require.Zero(t, s.deadLetters())
	require.Equal(t, "ch_3999", string(s.do(request("3999"), executed(201, "again")).Response.Body))
	require.False(t, s.do(request("3998"), executed(201, "again")).Replayed)
}

func TestAFileRunTwiceNeverFreesALaterAttempt(t *testing.T) {
	s := newShop(t, longAgo)
	pinned := s.doubt("pinned")
	file := fmt.Sprintf(`{"id":"%s","outcome":"no_effect","fence":%d}
{"id":"%s","outcome":"no_effect"}
{"id":"%s","outcome":"no_effect"}`, pinned.ID, pinned.Fence, s.doubt("unpinned").ID, s.doubt("paid").ID)
	run := func(want int) map[settle.Result]int {
		out, _ := s.start(t.Context(), file, "keys", "resolve", "--from", "-", "--reason", "r", "-o", "json").exits(t, want)
		return counts(t, out)
	}
	require.Equal(t, map[settle.Result]int{settle.Settled: 3}, run(exitDone))
	require.Equal(t, map[settle.Result]int{settle.Already: 3}, run(exitDone))

	s.doubt("pinned")
	s.doubt("unpinned")
	s.do(request("paid"), executed(201, ""))
	require.Equal(t, map[settle.Result]int{settle.Already: 2, settle.Refused: 1}, run(exitFailed))
	require.Equal(t, 2, s.deadLetters())
}

func TestLinesThatDoNotFitTheStore(t *testing.T) {
	s := newShop(t)
	file := fmt.Sprintf(`{"id":"%s","outcome":"executed","status":200}
{"id":"%s","outcome":"no_effect"}
{"id":"%s","outcome":"no_effect"}
{"id":"%s","outcome":"pending"}
`, s.doubt("a").ID, s.doubt("recent").ID, s.do(request("paid"), executed(201, "")).ID, s.doubt("b").ID)

	unknown := fmt.Sprintf(`{"id":"%s","outcome":"no_effect"}`, store.NewID("no", "such", "key"))
	_, text := s.idem(exitUsage, "keys", "resolve", "--reason", "r", "--from", write(t, file+unknown))
	require.Contains(t, text, "line 5: this store has never had")
	require.Equal(t, 3, s.deadLetters())

	out, text := s.idem(exitFailed, "keys", "resolve", "--reason", "r", "--from", write(t, file))
	require.Regexp(t, `(?s)\n2 .*too early.*\n3 .*it is COMPLETED\n4 in all, 1 settled, 1 pending, 1 too early, 1 refused`, out)
	require.Contains(t, text, "2 of 4 verdicts were not accepted")
}

func TestReconcile(t *testing.T) {
	s := newShop(t, longAgo)
	for _, key := range []string{"executed", "pending", "broken"} {
		s.doubt(key)
	}
	old := request("no_effect")
	old.MaxExecution = 4 * time.Second
	s.do(old, store.Verdict{})
	young := request("no_effect")
	young.Tenant, young.MaxExecution = "slow", 2*time.Hour
	s.do(young, store.Verdict{})

	var asked atomic.Int64
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var q webhook.Question
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&q))
		assert.NotEmpty(t, r.Header.Get("Webhook-Signature"))
		asked.Add(1)
		fmt.Fprintf(w, `{"outcome":%q,"status":402,"body":"declined"}`, q.Key)
	}))
	defer service.Close()
	reconcile := []string{"keys", "reconcile", "--with", service.URL, "--reconcile-secret", "whsec_c2VjcmV0", "-o", "json"}
	want := map[settle.Result]int{settle.Settled: 2, settle.Pending: 1, settle.Unanswered: 1, settle.TooEarly: 1}

	out, _ := s.idem(exitDone, append(reconcile, "--dry-run")...)
	require.Equal(t, want, counts(t, out))
	require.Equal(t, 5, s.deadLetters())
	out, progress := s.idem(exitDone, reconcile...)
	require.Contains(t, progress, "to confirm 1 answers of no effect", "an hour has passed by the wall clock alone")
	require.Equal(t, want, counts(t, out))
	require.Equal(t, 3, s.deadLetters())
	require.Equal(t, "FAILED", s.records("keys", "get", "executed")[0].State)
	s.idem(exitDone, append(reconcile, "--tenant", "slow")...)
	require.EqualValues(t, 12, asked.Load())

	service.Close()
	_, text := s.idem(exitFailed, reconcile...)
	require.Contains(t, text, "no valid answer at all")
}

func TestAnOperatorSeesWhatADeadLetterWaitsForAndClosesIt(t *testing.T) {
	s := newShop(t, longAgo)
	var ids []string
	for _, key := range []string{"one", "from a file"} {
		r, err := s.runner.Do(t.Context(), request(key), func(context.Context) store.Verdict { return store.Verdict{} })
		require.NoError(t, err)
		ids = append(ids, r.ID.String())
	}
	out, _ := s.idem(0, "keys", "get", "one")
	require.Regexp(t, "Waiting for +an operator: it names no reconciler", out)

	s.idem(exitUsage, "keys", "resolve", ids[0], "--close", "--no-effect", "--reason", "both")
	s.idem(0, "keys", "resolve", ids[0], "--close", "--reason", "nobody can tell")
	file := write(t, fmt.Sprintf("{\"id\":%q,\"outcome\":\"pending\"}\n{\"id\":%q,\"outcome\":\"pending\"}", ids[0], ids[1]))
	out, _ = s.idem(0, "keys", "resolve", "--from", file, "--close", "--reason", "nobody can tell", "-o", "json")
	require.Equal(t, map[settle.Result]int{settle.Settled: 1, settle.Already: 1}, counts(t, out))
	require.Zero(t, s.deadLetters())
	out, _ = s.idem(0, "keys", "get", "from a file")
	require.Contains(t, out, "closed for good")
}
