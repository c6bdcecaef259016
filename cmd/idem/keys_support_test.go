package main

import (
	"encoding/csv"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/cmd/idem/internal/audit"
	"github.com/idem/idem/cmd/idem/internal/settle"
	"github.com/idem/idem/store"
)

func (s *shop) order(key, number string, verdict store.Verdict) store.Result {
	s.t.Helper()
	req := request(key)
	req.Labels = store.Labels{"order": number}
	return s.do(req, verdict)
}

// rows returns the rows of a command's CSV, each by its columns' names.
func (s *shop) rows(args ...string) (rows []map[string]string) {
	s.t.Helper()
	out, _ := s.idem(exitDone, append(args, "-o", "csv")...)
	all, err := csv.NewReader(strings.NewReader(strings.TrimPrefix(out, "\ufeff"))).ReadAll()
	require.NoError(s.t, err)
	for _, cells := range all[1:] {
		row := map[string]string{}
		for i, name := range all[0] {
			row[name] = cells[i]
		}
		rows = append(rows, row)
	}
	return rows
}

func TestFindingAnOrder(t *testing.T) {
	s := newShop(t)
	s.order("paid", "1042", executed(201, ""))
	lost := s.order("=1+1", "0001043", store.Verdict{Response: store.Response{Status: 502}})

	out, note := s.idem(exitDone, "keys", "list", "--label", "order=1042")
	require.Regexp(t, `^ID .* LABELS\n.* paid .* order=1042\n$`, out)
	require.Empty(t, note)
	out, _ = s.idem(exitDone, "keys", "get", "paid")
	require.Regexp(t, "Labels +order=1042\n", out)
	require.Subset(t, s.rows("keys", "list", "--label", "order=1042")[0], map[string]string{"key": "paid", "status": "201", "label:order": "1042"})
	require.Subset(t, s.rows("keys", "list", "--open")[0], map[string]string{
		"id": lost.ID.String(), "fence": fmt.Sprint("'", lost.Fence), "key": "'=1+1", "label:order": "'0001043", "outcome": "", "status": "", "doubted_status": "502",
	})

	out, note = s.idem(exitDone, "keys", "list", "--label", "order=1043", "-o", "json")
	require.Equal(t, "[]\n", out)
	require.Regexp(t, "(?s)does not prove.*before its route had that label.*erased, or is past the retention.*freed", note)
	_, note = s.idem(exitNotFound, "keys", "get", "1042")
	require.Contains(t, note, "--label")
	for _, flags := range [][]string{{"--label", "1042"}, {"--label", "order="}, {"--label", "order=1", "--label", "order=2"}} {
		s.idem(exitUsage, append([]string{"keys", "list"}, flags...)...)
	}
}

func TestARoundedFenceNeverFreesAnotherAttempt(t *testing.T) {
	s := newShop(t, longAgo)
	run := func(want int, id store.ID, fence, outcome string, flags ...string) settle.Item {
		file := write(t, fmt.Sprintf("id;fence;outcome\r\n%s;%s;%s\r\n", id, fence, outcome))
		out, _ := s.idem(want, append([]string{"keys", "resolve", "--from", file, "--reason", "r", "-o", "json"}, flags...)...)
		return decode[struct{ Items []settle.Item }](t, out).Items[0]
	}
	first := s.doubt("k")
	rounded := fmt.Sprintf("%.5E", float64(first.Fence))
	require.Equal(t, settle.Pending, run(exitDone, first.ID, rounded, "", "--close").Result, "an empty outcome is never closed")
	require.Equal(t, settle.Refused, run(exitFailed, first.ID, "1.00000E+15", "no_effect").Result)
	require.Equal(t, first.Fence, run(exitDone, first.ID, rounded, "no_effect").Fence)
	require.Equal(t, settle.Already, run(exitDone, first.ID, rounded, "no_effect").Result)

	second := s.doubt("k")
	require.Contains(t, run(exitFailed, first.ID, rounded, "no_effect").Detail, "may have rounded its fence")
	require.Equal(t, settle.Already, run(exitDone, first.ID, fmt.Sprint("'", first.Fence), "no_effect").Result)
	require.Equal(t, 1, s.deadLetters())
	require.Equal(t, settle.Settled, run(exitDone, first.ID, fmt.Sprint("'", second.Fence), "no_effect").Result)
}

func TestExport(t *testing.T) {
	s := newShop(t, longAgo)
	s.order("paid", "1", executed(201, "a card"))
	s.order("open", "2", store.Verdict{})
	s.idem(exitDone, "keys", "resolve", s.order("freed", "3", store.Verdict{}).ID.String(), "--no-effect", "--reason", "=HYPERLINK(1)", "--by", "the boss")
	found := fmt.Sprintf(`{"id":"%s","outcome":"executed","status":201,"labels":{"charge":"ch_81"}}`, s.order("found", "4", store.Verdict{}).ID)
	s.idem(exitDone, "keys", "resolve", "--from", write(t, found), "--reason", "found")

	_, me := operator("")
	export := func(flags ...string) (lines []string) {
		out, _ := s.idem(exitDone, append([]string{"keys", "export"}, flags...)...)
		require.NotContains(t, out, "a card")
		for text := range strings.Lines(out) {
			line := decode[audit.Line](t, text)
			require.Equal(t, line.Type == audit.Verdict, line.Authenticated == me)
			lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s %s", *line.Key, line.State, line.Kind)))
		}
		return lines
	}
	require.ElementsMatch(t, []string{"paid COMPLETED", "open IN_DOUBT", "found COMPLETED", "found COMPLETED executed", "freed FREE no_effect"}, export())
	require.Equal(t, []string{"freed FREE no_effect"}, export("--label", "order=3"))
	require.Equal(t, []string{"found COMPLETED", "found COMPLETED executed"}, export("--label", "charge=ch_81"))
	require.ElementsMatch(t, []string{"paid COMPLETED", "found COMPLETED", "found COMPLETED executed"}, export("--state", "completed"))
	require.Equal(t, []string{"open IN_DOUBT"}, export("--open"))
	require.Len(t, export("--limit", "4"), 4)
	require.Empty(t, export("--tenant", "another"))
	require.Empty(t, export("--until", "2h"))
	require.Subset(t, s.rows("keys", "export", "--label", "order=3")[0], map[string]string{
		"type": "verdict", "by": "the boss", "authenticated": me, "reason": "'=HYPERLINK(1)", "label:order": "3",
	})
}

func TestErase(t *testing.T) {
	s := newShop(t)
	paid, open := s.order("paid", "1042", executed(201, "a card")), s.order("open", "1042", store.Verdict{})
	s.order("kept", "1043", executed(201, "another card"))
	for _, flags := range [][]string{
		{"--reason", "r"}, {paid.ID.String()}, {"paid", "--reason", "r"}, {"--tenant", "", "--reason", "r"},
		{"--tenant", "", "--label", "order=1042", "--reason", "r"}, {"--tenant", "a", "--tenant", "acme", "--reason", "r"},
	} {
		s.idem(exitUsage, append([]string{"keys", "erase"}, flags...)...)
	}
	_, note := s.idem(exitNotFound, "keys", "erase", "--label", "order=7", "--reason", "r")
	require.Contains(t, note, "exact letter case")
	out, _ := s.idem(exitFailed, "keys", "erase", "--tenant", "acme", "--dry-run", "-o", "json")
	require.JSONEq(t, fmt.Sprintf(`{"dry_run":true,"erased":2,"open":["%s"]}`, open.ID), out)
	require.Len(t, s.records("keys", "list", "--label", "order=1042"), 2)

	out, _ = s.idem(exitFailed, "keys", "erase", "--label", "order=1042", "--reason", "request 77", "--by", "privacy")
	require.Equal(t, "Erased 1 record.\nOpen, and left whole: "+open.ID.String()+"\n", out)
	out, _ = s.idem(exitDone, "keys", "get", paid.ID.String(), "--show-response")
	require.Regexp(t, `(?s)\(erased: only the receipt.*erased .* privacy +request 77 .*\(uid `, out)
	require.NotRegexp(t, "a card|order=|acme", out)
	require.Equal(t, "another card", string(s.do(request("kept"), executed(201, "")).Response.Body))
}

func TestACancelledKeyIsNotSaidToHaveRun(t *testing.T) {
	s := newShop(t)
	_, err := s.runner.Cancel(t.Context(), request("k"))
	require.NoError(t, err)
	out, _ := s.idem(exitDone, "keys", "get", "k")
	require.Contains(t, out, "CANCELLED (its caller gave the key up: it never ran")
}
