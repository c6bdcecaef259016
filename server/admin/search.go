package admin

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

const (
	// maxFound bounds the answer for a key, such as "1", or a label that many payments have.
	maxFound = 50
	// maxGuesses bounds the labels under which a bare value is looked for.
	maxGuesses = 12
)

type searchResult struct {
	// Records has the newest first. More tells that there are others.
	Records []recordView `json:"records"`
	More    bool         `json:"more"`
	// The rest says what was tried, and what the store no longer has.
	Labels       []string `json:"labels"`
	Receipts     bool     `json:"receipts"`
	LabelSeconds float64  `json:"label_seconds"`
}

// search takes its text as all that it can be: a key, an id, a label, or a label's value.
func search(ctx context.Context, c call) (searchResult, error) {
	text := c.URL.Query().Get("q")
	if text == "" {
		return searchResult{}, refuse(http.StatusBadRequest, "Enter a key, a record's id or a label.")
	}
	reach, err := c.store.Reach(ctx)
	if err != nil {
		return searchResult{}, err
	}
	result := searchResult{Records: []recordView{}, Labels: []string{}, Receipts: reach.Receipts, LabelSeconds: reach.Labels.Seconds()}
	finders := []func() (record.Found, error){
		func() (record.Found, error) { return c.store.FindKeyOrID(ctx, text) },
	}
	for _, label := range labelsMeant(text, reach.LabelNames) {
		result.Labels = append(result.Labels, label.String())
		finders = append(finders, func() (record.Found, error) { return c.store.FindLabel(ctx, label, maxFound) })
	}
	for _, find := range finders {
		found, err := find()
		if err != nil {
			return searchResult{}, err
		}
		result.add(found)
	}
	return result, explainWaits(ctx, c.store, result.Records)
}

// add keeps the newest maxFound.
func (r *searchResult) add(found record.Found) {
	known := map[store.ID]bool{}
	for _, v := range r.Records {
		known[v.ID] = true
	}
	r.Records = append(r.Records, slices.DeleteFunc(viewsOf(found.Records, found.Log), func(v recordView) bool { return known[v.ID] })...)
	slices.SortStableFunc(r.Records, func(a, b recordView) int { return b.StartedAt.Compare(a.StartedAt) })
	r.More = r.More || found.More || len(r.Records) > maxFound
	r.Records = r.Records[:min(len(r.Records), maxFound)]
}

// labelsMeant reads "order=1042". The index needs a name, so for "1042", "#1042" or
// "Order 1042" it tries the names that are in use.
func labelsMeant(text string, names []string) (labels []store.Label) {
	try := func(text string) {
		if label, err := record.ParseLabel(text); err == nil && !slices.Contains(labels, label) {
			labels = append(labels, label)
		}
	}
	try(text)
	for _, name := range names[:min(len(names), maxGuesses)] {
		value := text
		if len(text) > len(name) && strings.EqualFold(text[:len(name)], name) && strings.Contains(" :=", text[len(name):][:1]) {
			value = strings.TrimLeft(text[len(name):], " :=")
		} else if first, _, ok := strings.Cut(text, "="); ok && slices.Contains(names, strings.TrimSpace(first)) {
			continue
		}
		try(name + "=" + value)
		try(name + "=" + strings.TrimPrefix(value, "#"))
	}
	return labels
}

func explainWaits(ctx context.Context, s *store.Store, views []recordView) error {
	for i := range views {
		if v := &views[i]; v.State == store.InDoubt.String() {
			waiting, err := s.Waiting(ctx, v.ID)
			if err != nil {
				return err
			}
			v.WaitingFor, v.WaitingUntil = waiting.For, waiting.Until
		}
	}
	return nil
}
