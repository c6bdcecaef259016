package tiers

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Bounds of a search.
const (
	maxReads = 8
	// A sample takes this many records, or bytes of responses, from each place.
	sampleRecords = 128
	sampleBytes   = 1 << 20
)

// FindLabel is store.Store.FindLabel.
func (r Reader) FindLabel(ctx context.Context, label record.Label, limit int) (all record.Found, err error) {
	ids, more, err := r.firstLabelled(ctx, label, limit)
	if err != nil {
		return all, state.Unavailable(err)
	}
	each, err := readEach(ctx, maxReads, ids, func(ctx context.Context, id record.ID) (record.Found, error) { return r.history(ctx, id, label) })
	if err != nil {
		return all, err
	}
	has := func(r record.Record) bool { return r.Labels[label.Name] == label.Value }
	for _, one := range each {
		if slices.ContainsFunc(one.Records, has) || slices.ContainsFunc(one.Log, func(e record.LogEntry) bool { return has(e.Attempt) }) {
			all.Records, all.Log = append(all.Records, one.Records...), append(all.Log, one.Log...)
		}
	}
	all.More = more
	return all, nil
}

func (r Reader) history(ctx context.Context, id record.ID, label record.Label) (one record.Found, err error) {
	found, err := r.getLabelled(ctx, id, label)
	if err == nil {
		one.Records = make([]record.Record, 1)
		one.Records[0], err = r.WithSteps(ctx, found.Record)
	}
	if err != nil && !errors.Is(err, record.ErrNotFound) {
		return one, err
	}
	log, err := r.Log(ctx, id[:])
	for _, e := range log {
		one.Log = append(one.Log, e.Public())
	}
	return one, err
}

// firstLabelled returns up to limit ids that may have a label, and whether there are more.
func (r Reader) firstLabelled(ctx context.Context, label record.Label, limit int) (ids []record.ID, more bool, err error) {
	candidates := r.labelled(ctx, label)
	if !r.Cold.Keeps() {
		candidates = r.unindexed(ctx, label)
	}
	for id, err := range candidates {
		switch {
		case err != nil:
			return nil, false, err
		case slices.Contains(ids, id):
		case len(ids) == limit:
			return ids, true, nil
		default:
			ids = append(ids, id)
		}
	}
	return ids, false, nil
}

// unindexed is labelled for a store with no archive. It may give an id more than once.
func (r Reader) unindexed(ctx context.Context, label record.Label) iter.Seq2[record.ID, error] {
	return func(yield func(record.ID, error) bool) {
		for found, err := range r.List(ctx, record.Filter{Label: label}) {
			if !yield(found.ID, err) {
				return
			}
		}
		for e, err := range r.Verdicts(ctx, record.Filter{Label: label}) {
			if !yield(e.Attempt.ID, err) {
				return
			}
		}
	}
}

// Reach is store.Store.Reach.
func (r Reader) Reach(ctx context.Context) (record.Reach, error) {
	marks, err := r.Settings.Refresh(ctx)
	if err != nil {
		return record.Reach{}, state.Unavailable(err)
	}
	reach := record.Reach{Receipts: r.Cold.Keeps(), Labels: marks.Settings.Retention}
	if reach.Receipts {
		reach.Labels = max(reach.Labels, marks.Settings.AuditRetention)
	}
	letters, err := r.CountLetters(ctx)
	if err != nil {
		return reach, state.Unavailable(err)
	}
	uses := map[string]int{}
	for _, place := range []iter.Seq2[*state.Record, error]{
		r.Hot.Scans.Running(ctx), r.Hot.Scans.LettersFrom(ctx, record.ID{}, letters),
		r.Hot.Scans.FinishedAfter(ctx, marks.Settings, 0), r.Cold.Records(ctx, cold.RowQuery{WithValue: true}),
	} {
		if err := countLabels(place, uses); err != nil {
			return reach, state.Unavailable(err)
		}
	}
	reach.LabelNames = slices.SortedFunc(maps.Keys(uses), func(a, b string) int { return cmp.Or(uses[b]-uses[a], strings.Compare(a, b)) })
	return reach, nil
}

func countLabels(place iter.Seq2[*state.Record, error], uses map[string]int) error {
	records, size := 0, 0
	for found, err := range place {
		if damaged(err) {
			break // A damaged record must not stop the search for another.
		} else if err != nil {
			return err
		}
		for name := range found.Labels {
			uses[name]++
		}
		if records, size = records+1, size+len(found.Stored); records == sampleRecords || size >= sampleBytes {
			break
		}
	}
	return nil
}
