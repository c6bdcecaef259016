package tiers

import (
	"context"
	"iter"
	"slices"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// sortWindow is how many of etcd's records List puts in order at a time.
const sortWindow = 10000

// List is store.Store.List.
func (r Reader) List(ctx context.Context, f record.Filter) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		l := &listing{filter: f, yield: yield, listed: map[record.ID]struct{}{}}
		if f.Label.Name != "" && r.Cold.Keeps() {
			r.listLabelled(ctx, l)
			return
		}
		open := r.Hot.Scans.Open(ctx, nil)
		if f.State != 0 && f.State != record.InDoubt {
			open = r.Hot.Scans.Running(ctx)
		}
		if !l.sorted(open, true) || f.OpenOnly || f.State == record.Processing {
			return
		}
		// What the archive has by now is listed from there, so etcd supplies only its
		// newest records, and only their ids need remembering.
		marks, through, err := r.Audit(ctx)
		if err != nil {
			l.fail(err)
			return
		}
		if !l.sorted(r.Hot.Scans.FinishedAfter(ctx, marks.Settings, through), r.Cold.Keeps()) {
			return
		}
		query := cold.RowQuery{State: f.State, Since: f.Since, Until: f.Until, WithValue: f.Tenant != "" || f.Endpoint != ""}
		for archived, err := range r.Cold.Records(ctx, query) {
			if err != nil {
				l.fail(err)
				return
			}
			if l.wants(archived) && !l.emit(archived) {
				return
			}
		}
	}
}

type listing struct {
	filter  record.Filter
	yield   func(record.Record, error) bool
	listed  map[record.ID]struct{}
	emitted int
}

func (l *listing) wants(r *state.Record) bool {
	_, listed := l.listed[r.ID]
	return !listed && l.filter.Matches(&r.Record)
}

func (l *listing) fail(err error) { l.yield(record.Record{}, state.Unavailable(err)) }

// emit and sorted report whether the listing goes on.
func (l *listing) emit(r *state.Record) bool {
	l.emitted++
	return l.yield(r.Record, nil) && l.emitted != l.filter.Limit
}

func (l *listing) sorted(records iter.Seq2[*state.Record, error], remember bool) bool {
	var window []*state.Record
	newestFirst := func(a, b *state.Record) int { return b.StartedAt.Compare(a.StartedAt) }
	flush := func() bool {
		slices.SortFunc(window, newestFirst)
		stopped := slices.ContainsFunc(window, func(r *state.Record) bool { return !l.emit(r) })
		window = nil
		return !stopped
	}
	for r, err := range records {
		if err != nil {
			l.fail(err)
			return false
		}
		if !l.wants(r) {
			continue
		}
		if remember {
			l.listed[r.ID] = struct{}{}
		}
		if window = append(window, r); len(window) < sortWindow {
			continue
		}
		if limit := l.filter.Limit; limit > 0 && limit <= sortWindow/2 {
			slices.SortFunc(window, newestFirst)
			window = window[:limit]
		} else if !flush() {
			return false
		}
	}
	return flush()
}
