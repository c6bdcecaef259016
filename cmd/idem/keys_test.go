package main

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

func keysOf(views []protocol.Record) (keys []string) {
	for _, v := range views {
		keys = append(keys, orEmpty(v.Key))
	}
	return keys
}

func TestGetAndList(t *testing.T) {
	s := newShop(t)
	paid := s.do(request("paid"), executed(201, "the receipt"))
	s.do(store.Request{Tenant: "zenith", Endpoint: "POST /refund", Key: "paid"}, executed(402, ""))
	s.doubt("unsure")
	hexKey := strings.Repeat("5a", 32)
	s.do(request(hexKey), executed(200, "\xff\x00"))

	require.Len(t, s.records("keys", "get", "paid"), 2, "one record for each scope")
	got := s.records("keys", "get", paid.ID.String())[0]
	require.Equal(t, []string{"COMPLETED", "paid", "acme", "POST /pay"}, []string{got.State, *got.Key, *got.Tenant, *got.Endpoint})
	require.Equal(t, paid.Fence, got.Fence)
	require.Nil(t, got.Response)
	require.Equal(t, "the receipt", *s.records("keys", "get", paid.ID.String(), "--show-response")[0].Response.Body)
	require.Equal(t, "/wA=", *s.records("keys", "get", hexKey, "--show-response")[0].Response.BodyBase64)
	out, _ := s.idem(exitDone, "keys", "get", "paid")
	require.NotContains(t, out, "the receipt")
	out, _ = s.idem(exitNotFound, "keys", "get", "never", "-o", "json")
	require.JSONEq(t, "[]", out)
	_, text := s.idem(exitFailed, "keys", "get", "paid", "--namespace", "other")
	require.Contains(t, text, "no idem store")

	for line, want := range map[string][]string{
		"":                          {"unsure", hexKey, "paid", "paid"},
		"--state In_Doubt":          {"unsure"},
		"--open":                    {"unsure"},
		"--state failed --since 1d": {"paid"},
		"--tenant zenith":           {"paid"},
		"--limit 2":                 {"unsure", hexKey},
		"--until 2001-01-01":        nil,
		"--endpoint /pay":           nil,
	} {
		require.Equal(t, want, keysOf(s.records(append([]string{"keys", "list"}, strings.Fields(line)...)...)), line)
	}
	out, _ = s.idem(exitDone, "keys", "list", "--endpoint", "POST /refund")
	require.Regexp(t, `^ID {64}STARTED {15}STATE   STATUS  KEY   TENANT  ENDPOINT      LABELS\n\w{64}  \S{20}  FAILED  402     paid  zenith  POST /refund  -\n$`, out)

	out, _ = s.idem(exitDone, "status", "-o", "json")
	status := decode[store.Status](t, out)
	require.Equal(t, 1, status.DeadLetters)
	out, _ = s.idem(exitDone, "status")
	require.Regexp(t, `(?s)Dead letters +1\n.*leader.*`+status.Owners[0].Lease, out)
}

func TestOnlyTheReceiptIsLeft(t *testing.T) {
	s := newShop(t, storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.Retention, c.HotWindow = time.Second, time.Second }))
	id := s.do(request("old"), executed(201, "gone")).ID
	testenv.Await(t, func() bool {
		record, err := s.runner.Store().Get(t.Context(), id)
		return err == nil && record.Key == ""
	})

	got := s.records("keys", "get", "old", "--show-response")[0]
	require.Nil(t, got.Key)
	require.Equal(t, []any{id, 201, "archive"}, []any{got.ID, got.Status, got.Tier})
	require.Contains(t, got.Missing, "past the retention")
}

func TestUsersTextCannotSteerTheTerminal(t *testing.T) {
	const hostile = "x\x1b]0;title\a\r\u009b2J\u202egpj"
	s := newShop(t, longAgo)
	verdict := executed(504, hostile)
	verdict.Outcome, verdict.Reason, verdict.Response.Header = store.Unknown, hostile, map[string][]string{"X": {hostile}}
	id := s.do(store.Request{Tenant: hostile, Endpoint: hostile, Key: hostile}, verdict).ID.String()
	file := write(t, `{"id":"`+id+`","outcome":"no_effect"}`)
	for _, args := range [][]string{
		{"keys", "list"}, {"keys", "list", "-o", "json"},
		{"keys", "get", id, "--show-response"}, {"keys", "get", id, "--show-response", "-o", "json"},
		{"keys", "resolve", "--from", file, "--reason", hostile, "--dry-run"},
		{"keys", "resolve", id, "--no-effect", "--reason", hostile, "--by", hostile}, {"keys", "get", id},
	} {
		code := exitDone
		if len(args) == 3 { // the last: by then the key is free
			code = exitNotFound
		}
		out, _ := s.idem(code, args...)
		out = strings.ReplaceAll(out, "\n", "")
		require.Contains(t, out, `\u009b2J\u202egpj`, args)
		require.Equal(t, show.Escape(out), out, args)
	}
}

func TestWatch(t *testing.T) {
	s := newShop(t)
	ctx, stop := context.WithCancel(t.Context())
	all, doubts := s.start(ctx, "", "keys", "watch", "-o", "json"), s.start(ctx, "", "keys", "watch", "--state", "in-doubt")
	all.err.await(t, "Watching")
	doubts.err.await(t, "Watching")
	s.do(request("a"), executed(201, ""))
	s.do(request("b"), store.Verdict{Outcome: store.NoEffect})
	s.doubt("c")
	all.out.await(t, "IN_DOUBT")
	doubts.out.await(t, "IN_DOUBT")
	stop()

	out, _ := all.exits(t, exitDone)
	var seen []string
	for line := range strings.Lines(out) {
		v := decode[protocol.Record](t, line)
		seen = append(seen, *v.Key+" "+v.State)
	}
	require.Equal(t, []string{"a PROCESSING", "a COMPLETED", "b PROCESSING", "b FREE", "c PROCESSING", "c IN_DOUBT"}, seen)
	out, _ = doubts.exits(t, exitDone)
	require.Equal(t, 2, strings.Count(out, "\n"), out)
}

func TestResolveOne(t *testing.T) {
	_, me := operator("")
	s := newShop(t)
	ran, lost := s.doubt("ran").ID.String(), s.doubt("lost")
	found := []string{"keys", "resolve", ran, "--status", "201", "--body-file", write(t, "\ufeff{}"), "--header", "Location: /ch/1", "--reason", "found"}
	s.idem(exitDone, append(found, "--dry-run")...)
	s.idem(exitUsage, append(found, "--body-file", write(t, strings.Repeat("x", store.MaxResponseBody+1)))...)
	require.Equal(t, "IN_DOUBT", s.records("keys", "get", ran)[0].State)
	s.idem(exitDone, found...)
	require.Equal(t, store.Response{
		Status: 201, Body: []byte("{}"), Header: map[string][]string{"Content-Type": {"application/json"}, "Location": {"/ch/1"}},
	}, s.do(request("ran"), executed(500, "ran again")).Response)
	_, text := s.idem(exitFailed, found...)
	require.Contains(t, text, "it is COMPLETED")

	free := []string{"keys", "resolve", lost.ID.String(), "--no-effect", "--reason", "not at the bank", "--by", "on-call"}
	_, text = s.idem(exitFailed, free...)
	require.Contains(t, text, "--force")
	s.idem(exitFailed, append(free, "--force", "--fence", show.Number(lost.Fence+1))...)
	s.idem(exitDone, append(free, "--force", "--fence", show.Number(lost.Fence))...)
	s.idem(exitNotFound, append(free, "--force")...)

	text, _ = s.idem(exitNotFound, "keys", "get", "lost", "-o", "json")
	freed := decode[[]protocol.Record](t, text)[0]
	require.Equal(t, protocol.StateFree, freed.State)
	require.Equal(t, []protocol.LogEntry{{Kind: store.LogNoEffect, At: freed.Verdicts[0].At, By: "on-call", Authenticated: me, Reason: "not at the bank", Fence: lost.Fence}}, freed.Verdicts)
	require.False(t, s.do(request("lost"), executed(201, "")).Replayed)
	out, _ := s.idem(exitDone, "keys", "get", "lost")
	require.Regexp(t, `(?s)COMPLETED.*no_effect .* on-call +not at the bank`, out)
}
