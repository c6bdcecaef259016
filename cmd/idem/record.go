package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/server/webhook"
	"github.com/idem/idem/store"
)

// stateFree is shown for a key that has no record, with the attempt that it was freed from.
const stateFree = "FREE"

// recordView is a record as scripts get it.
type recordView struct {
	ID          store.ID          `json:"id"`
	Fence       int64             `json:"fence"`
	State       string            `json:"state"`
	Fingerprint store.Fingerprint `json:"fingerprint"`
	// The scope is left out once only the receipt is left.
	Key      *string `json:"key,omitempty"`
	Tenant   *string `json:"tenant,omitempty"`
	Endpoint *string `json:"endpoint,omitempty"`

	Status     int       `json:"status,omitzero"`
	StartedAt  time.Time `json:"started_at,omitzero"`
	Deadline   time.Time `json:"deadline,omitzero"`
	DoubtedAt  time.Time `json:"doubted_at,omitzero"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
	Cause      string    `json:"cause,omitzero"`
	Reconciler string    `json:"reconciler,omitzero"`
	Route      string    `json:"route,omitzero"`
	// Distrusted says why the reconciler's "no effect" is not believed. Only keys get sets it.
	Distrusted string    `json:"distrusted,omitzero"`
	RerunUntil time.Time `json:"rerun_until,omitzero"`
	Owner      string    `json:"owner,omitzero"`
	Tier       string    `json:"tier,omitzero"`

	responseView
	Verdicts []verdictView `json:"verdicts,omitzero"`
}

// responseView is filled in only for --show-response.
type responseView struct {
	Response *webhook.Response `json:"response,omitempty"`
	// Missing says why a response that there was can't be shown.
	Missing string `json:"response_missing,omitzero"`
}

type verdictView struct {
	Kind   store.LogKind `json:"kind"`
	At     time.Time     `json:"at"`
	By     string        `json:"by"`
	Reason string        `json:"reason"`
	Fence  int64         `json:"fence"`
	// Only a conflict has a response: the one that came too late.
	responseView
}

func viewOf(r *store.Record) recordView {
	v := recordView{
		ID: r.ID, Fence: r.Fence, State: r.State.String(), Fingerprint: r.Fingerprint, Status: r.Status,
		StartedAt: r.StartedAt, DoubtedAt: r.DoubtedAt, FinishedAt: r.FinishedAt,
		Cause: r.Cause, Reconciler: r.Reconciler, Route: r.Route, RerunUntil: r.RerunUntil, Tier: "etcd",
	}
	if r.Key != "" {
		v.Key, v.Tenant, v.Endpoint = new(r.Key), new(r.Tenant), new(r.Endpoint)
	}
	if !r.Finished() {
		v.Deadline = r.Deadline()
	}
	if r.State == store.Processing {
		v.Owner = fmt.Sprintf("%016x", r.Owner)
	}
	if r.Archived {
		v.Tier = "archive"
	}
	return v
}

func freedView(last *store.Record) recordView {
	v := viewOf(last)
	return recordView{
		ID: v.ID, Fence: v.Fence, State: stateFree, Fingerprint: v.Fingerprint,
		Key: v.Key, Tenant: v.Tenant, Endpoint: v.Endpoint, StartedAt: v.StartedAt,
	}
}

func responseOf(r *store.Record) (v responseView) {
	switch {
	case r.Response != nil:
		v.Response = new(webhook.ResponseOf(*r.Response))
	case errors.Is(r.ResponseErr, store.ErrNoKey):
		v.Missing = r.ResponseErr.Error() + ": pass its key in --encryption-keys"
	case r.ResponseErr != nil:
		v.Missing = r.ResponseErr.Error()
	}
	return v
}

func orEmpty(text *string) string { return *cmp.Or(text, new("")) }

// Columns of a fixed width come first, so that a long listing stays aligned.
var recordHeading = []string{"ID", "STARTED", "STATE", "STATUS", "KEY", "TENANT", "ENDPOINT"}

func (v *recordView) row() []string {
	return []string{v.ID.String(), show.Time(v.StartedAt), v.State, show.Number(v.Status), orEmpty(v.Key), orEmpty(v.Tenant), orEmpty(v.Endpoint)}
}

func (v *recordView) meaning() string {
	switch {
	case v.State == stateFree:
		return "no record: the next request with this key runs"
	case v.State == store.Processing.String():
		return "running now"
	case v.State != store.InDoubt.String():
		return "it ran"
	case v.FinishedAt.IsZero():
		return "a dead letter: it may have run"
	}
	return "closed for good: it may have run"
}

// print shows all of a record, for people.
func (v *recordView) print(w io.Writer) error {
	t := show.NewTable(w)
	t.Field("ID", v.ID.String())
	t.Field("State", fmt.Sprintf("%s (%s)", v.State, v.meaning()))
	t.Field("Status", show.Number(v.Status))
	t.Field("Cause", v.Cause)
	t.Field("Key", cmp.Or(orEmpty(v.Key), "(past the retention: only the receipt is left)"))
	t.Field("Tenant", orEmpty(v.Tenant))
	t.Field("Endpoint", orEmpty(v.Endpoint))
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
	var responses strings.Builder
	v.write(&responses, "Response")
	if len(v.Verdicts) > 0 {
		fmt.Fprintln(w)
		t = show.NewTable(w, "VERDICT", "AT", "FENCE", "BY", "REASON")
		for _, e := range v.Verdicts {
			t.Row(string(e.Kind), show.Time(e.At), show.Number(e.Fence), e.By, e.Reason)
			e.write(&responses, fmt.Sprintf("Late response of attempt %d", e.Fence))
		}
	}
	err := t.Flush()
	_, _ = io.WriteString(w, responses.String()) // a failure would have shown above
	return err
}

// write indents the response, so that no line of a body can pass for one of ours.
func (v responseView) write(out *strings.Builder, title string) {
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
