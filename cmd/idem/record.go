package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

func responseOf(r *store.Record) (v protocol.Stored) {
	switch {
	case r.Response != nil:
		v.Response = new(protocol.ResponseOf(*r.Response))
	case errors.Is(r.ResponseErr, store.ErrNoKey):
		v.Missing = r.ResponseErr.Error() + ": pass its key in --encryption-keys"
	case r.ResponseErr != nil:
		v.Missing = r.ResponseErr.Error()
	}
	return v
}

func orEmpty(text *string) string { return *cmp.Or(text, new("")) }

// Columns of a fixed width come first, so that a long listing stays aligned.
var recordHeading = []string{"ID", "STARTED", "STATE", "STATUS", "KEY", "TENANT", "ENDPOINT", "LABELS"}

func recordRow(v *protocol.Record) []string {
	return []string{v.ID.String(), show.Time(v.StartedAt), v.State, show.Number(v.Status), orEmpty(v.Key), orEmpty(v.Tenant), orEmpty(v.Endpoint), show.Labels(v.Labels)}
}

func meaning(v *protocol.Record) string {
	switch {
	case v.State == protocol.StateFree:
		return "no record: the next request with this key runs"
	case !v.ResumeAt.IsZero():
		return "an unfinished flow, which waits to be resumed"
	case v.State == store.Processing.String():
		return "running now"
	case v.State == store.Cancelled.String():
		return "its caller gave the key up: it never ran, and never will"
	case v.State != store.InDoubt.String():
		return "it ran"
	case v.FinishedAt.IsZero():
		return "a dead letter: it may have run"
	}
	return "closed for good: it may have run"
}

func whyNoKey(v *protocol.Record) string {
	if slices.ContainsFunc(v.Verdicts, func(e protocol.LogEntry) bool { return e.Kind == store.LogErased && e.Fence >= v.Fence }) {
		return "(erased: only the receipt is left)"
	}
	return "(past the retention: only the receipt is left)"
}

// printRecord shows all of a record, for people.
func printRecord(w io.Writer, v *protocol.Record) error {
	t := show.NewTable(w)
	t.Field("ID", v.ID.String())
	t.Field("State", fmt.Sprintf("%s (%s)", v.State, meaning(v)))
	t.Field("Status", show.Number(v.Status))
	t.Field("Cause", v.Cause)
	t.Field("Flow", v.Flow)
	t.Field("Stuck at step", v.StuckAt)
	t.Field("Resumes", show.Time(v.ResumeAt))
	t.Field("Waiting for", v.WaitingFor)
	t.Field("Waiting until", show.Time(v.WaitingUntil))
	t.Field("Pending reason", v.PendingReason)
	t.Field("Key", cmp.Or(orEmpty(v.Key), whyNoKey(v)))
	t.Field("Tenant", orEmpty(v.Tenant))
	t.Field("Endpoint", orEmpty(v.Endpoint))
	t.Field("Labels", show.Labels(v.Labels))
	t.Field("Fence", show.Number(v.Fence))
	t.Field("Fingerprint", v.Fingerprint.String())
	t.Field("Started", show.Time(v.StartedAt))
	t.Field("Deadline", show.Time(v.Deadline))
	t.Field("In doubt since", show.Time(v.DoubtedAt))
	t.Field("Finished", show.Time(v.FinishedAt))
	t.Field("Reconciler", v.Reconciler)
	t.Field("Route", v.Route)
	t.Field("Distrusted", v.Distrusted)
	t.Field("Rerun until", show.Time(v.RerunUntil))
	t.Field("Owner", v.Owner)
	t.Field("Tier", v.Tier)
	if err := t.Flush(); err != nil {
		return err
	}
	if err := printSteps(w, v); err != nil {
		return err
	}
	var responses strings.Builder
	writeResponse(&responses, v.Stored, "Response")
	if len(v.Verdicts) > 0 {
		fmt.Fprintln(w)
		t = show.NewTable(w, "VERDICT", "AT", "FENCE", "BY", "REASON", "AUTHENTICATED AS")
		for _, e := range v.Verdicts {
			t.Row(string(e.Kind), show.Time(e.At), show.Number(e.Fence), e.By, e.Reason, e.Authenticated)
			writeResponse(&responses, e.Stored, fmt.Sprintf("Late response of attempt %d", e.Fence))
		}
	}
	err := t.Flush()
	_, _ = io.WriteString(w, responses.String()) // a failure would have shown above
	return err
}

func printSteps(w io.Writer, v *protocol.Record) error {
	if len(v.Steps) == 0 {
		return nil
	}
	if fmt.Fprintln(w); v.StepsLost {
		fmt.Fprintln(w, "These were its steps at its last doubt. Later ones may have run.")
	}
	t := show.NewTable(w, "STEP", "STATE", "BEGUN", "ENDED", "KEY AT THE PROVIDER", "NOTE")
	for _, s := range v.Steps {
		t.Row(s.Name, s.State, show.Time(s.BegunAt), show.Time(s.EndedAt), s.ID.String(), s.Reason)
	}
	return t.Flush()
}

// writeResponse indents the response, so that no line of a body can pass for one of ours.
func writeResponse(out *strings.Builder, v protocol.Stored, title string) {
	if v.Missing != "" {
		fmt.Fprintf(out, "\n%s: %s\n", title, v.Missing)
	}
	if v.Response == nil {
		return
	}
	fmt.Fprintf(out, "\n%s: %d\n", title, v.Response.Status)
	for _, name := range slices.Sorted(maps.Keys(v.Response.Headers)) {
		for _, value := range v.Response.Headers[name] {
			fmt.Fprintf(out, "  %s\n", show.Escape(name+": "+value))
		}
	}
	body := orEmpty(v.Response.Body)
	if v.Response.BodyBase64 != nil {
		body = "(base64) " + *v.Response.BodyBase64
	}
	out.WriteString("\n")
	for line := range strings.Lines(body) {
		fmt.Fprintf(out, "  %s\n", show.Escape(strings.TrimSuffix(line, "\n")))
	}
}
