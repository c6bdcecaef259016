package admin

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

const (
	maxListed = 200
	// Causes are free text, so those past this many are counted as otherCauses.
	maxCauses   = 50
	otherCauses = "other causes"
	maxReason   = 2000
)

var ages = []struct {
	name  string
	under time.Duration
}{{"under 5 minutes", 5 * time.Minute}, {"5 minutes to 1 hour", time.Hour}, {"1 hour to 1 day", 24 * time.Hour}, {"over 1 day", 1<<63 - 1}}

type group struct {
	Name  string `json:"name"`
	Count int    `json:"count"`
}

type deadLetterList struct {
	Total   int     `json:"total"`
	ByAge   []group `json:"by_age"`
	ByCause []group `json:"by_cause"`
	// Oldest has up to maxListed of the Matching ones, which have the cause asked for.
	Matching int          `json:"matching"`
	Oldest   []recordView `json:"oldest"`
}

func deadLetters(ctx context.Context, c call) (deadLetterList, error) {
	list := deadLetterList{ByCause: []group{}, Oldest: []recordView{}}
	for _, age := range ages {
		list.ByAge = append(list.ByAge, group{Name: age.name})
	}
	wanted := c.URL.Query().Get("cause")
	for record, err := range c.store.List(ctx, store.Filter{State: store.InDoubt, OpenOnly: true}) {
		if err != nil {
			return deadLetterList{}, err
		}
		if cause := list.count(record); wanted != "" && cause != wanted {
			continue
		}
		list.Matching++
		if list.Oldest = append(list.Oldest, viewOf(record)); len(list.Oldest) == 2*maxListed {
			list.keepOldest()
		}
	}
	list.keepOldest()
	slices.SortFunc(list.ByCause, func(a, b group) int { return cmp.Or(b.Count-a.Count, strings.Compare(a.Name, b.Name)) })
	return list, nil
}

// count adds a dead letter to the totals, and returns the cause that it came under.
func (l *deadLetterList) count(record store.Record) string {
	l.Total++
	for i, age := range ages {
		if time.Since(record.StartedAt) <= age.under {
			l.ByAge[i].Count++
			break
		}
	}
	cause := cmp.Or(record.Cause, "no cause given")
	find := func() int { return slices.IndexFunc(l.ByCause, func(g group) bool { return g.Name == cause }) }
	if find() < 0 && len(l.ByCause) >= maxCauses {
		cause = otherCauses
	}
	if find() < 0 {
		l.ByCause = append(l.ByCause, group{Name: cause})
	}
	l.ByCause[find()].Count++
	return cause
}

func (l *deadLetterList) keepOldest() {
	slices.SortFunc(l.Oldest, func(a, b recordView) int { return a.StartedAt.Compare(b.StartedAt) })
	l.Oldest = l.Oldest[:min(len(l.Oldest), maxListed)]
}

type verdictForm struct {
	protocol.Verdict
	// Fence is required, so that a page left open can't settle a later attempt.
	Fence  int64 `json:"fence,string"`
	Force  bool  `json:"force"`
	DryRun bool  `json:"dry_run"`
}

func (f verdictForm) verdict() (store.Verdict, error) {
	switch f.Reason = strings.TrimSpace(f.Reason); {
	case f.Fence <= 0:
		return store.Verdict{}, refuse(http.StatusBadRequest, "A verdict must name the fence of the attempt that it is about.")
	case len(f.Reason) > maxReason:
		return store.Verdict{}, refuse(http.StatusBadRequest, "A reason has up to 2,000 bytes.")
	}
	return f.Parse()
}

func (h *Handler) resolve(ctx context.Context, c call) (recordView, error) {
	id, err := store.ParseID(c.PathValue("id"))
	if err != nil {
		return recordView{}, err
	}
	var form verdictForm
	if err := readJSON(c.Request, maxVerdictBytes, &form); err != nil {
		return recordView{}, err
	}
	verdict, err := form.verdict()
	if err != nil {
		return recordView{}, err
	}
	record, err := c.store.Resolve(ctx, id, store.Resolution{
		Verdict: verdict, By: c.user.Name, Fence: form.Fence, Force: form.Force, DryRun: form.DryRun,
	})
	if err != nil {
		return recordView{}, err
	}
	if !form.DryRun {
		h.config.Logger.InfoContext(ctx, "dead letter settled", "id", id, "fence", form.Fence, "by", c.user.Name, "verdict", verdict.Outcome.String(), "forced", form.Force)
	}
	return viewOf(record), nil
}
