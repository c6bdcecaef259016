package store

import (
	"context"
	"iter"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// sortWindow is how many of etcd's records List puts in order at a time.
const sortWindow = 10000

// Filter selects records. A zero field matches every record.
type Filter struct {
	State State
	// Tenant and Endpoint match exactly, and so never match a receipt.
	Tenant, Endpoint string
	// Since (inclusive) and Until (exclusive) bound StartedAt.
	Since, Until time.Time
	// OpenOnly leaves out finished records. With InDoubt, it lists the dead letters.
	OpenOnly bool
	Limit    int
}

func (f *Filter) matches(r *Record) bool {
	return (f.State == 0 || r.State == f.State) &&
		(f.Tenant == "" || r.Tenant == f.Tenant) && (f.Endpoint == "" || r.Endpoint == f.Endpoint) &&
		!r.StartedAt.Before(f.Since) && (f.Until.IsZero() || r.StartedAt.Before(f.Until))
}

// List streams the records of both tiers, each once: the open ones, and then the
// finished ones, newest first. Its memory does not grow with the archive. An error
// is the last element.
func (s *Store) List(ctx context.Context, f Filter) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		l := &listing{filter: f, yield: yield, listed: map[ID]struct{}{}}
		if !l.sorted(s.openRecords(ctx), true) || f.OpenOnly || f.State == Processing {
			return
		}
		// What the archive has by now is listed from there, so etcd supplies only its
		// newest records, and only their ids need remembering.
		g, p, err := s.audit(ctx)
		if err != nil {
			yield(Record{}, unavailable(err))
			return
		}
		uncopied := clientv3.WithMinModRev(max(0, p.CopiedThrough+1-g.meta.Base))
		if !l.sorted(s.records(s.scan(ctx, s.keys.done, uncopied)), s.archive != nil) {
			return
		}
		query := RowQuery{State: f.State, Since: f.Since, Until: f.Until, WithValue: f.Tenant != "" || f.Endpoint != ""}
		for record, err := range s.archived(ctx, query) {
			if err != nil {
				yield(Record{}, unavailable(err))
				return
			}
			if l.wants(record) && !l.emit(record) {
				return
			}
		}
	}
}

type listing struct {
	filter  Filter
	yield   func(Record, error) bool
	listed  map[ID]struct{}
	emitted int
}

func (l *listing) wants(r *Record) bool {
	_, listed := l.listed[r.ID]
	return !listed && l.filter.matches(r)
}

// emit and sorted report whether the listing goes on.
func (l *listing) emit(r *Record) bool {
	l.emitted++
	return l.yield(*r, nil) && l.emitted != l.filter.Limit
}

func (l *listing) sorted(records iter.Seq2[*Record, error], remember bool) bool {
	var window []*Record
	newestFirst := func(a, b *Record) int { return b.StartedAt.Compare(a.StartedAt) }
	flush := func() bool {
		slices.SortFunc(window, newestFirst)
		stopped := slices.ContainsFunc(window, func(r *Record) bool { return !l.emit(r) })
		window = nil
		return !stopped
	}
	for record, err := range records {
		if err != nil {
			l.yield(Record{}, unavailable(err))
			return false
		}
		if !l.wants(record) {
			continue
		}
		if remember {
			l.listed[record.ID] = struct{}{}
		}
		if window = append(window, record); len(window) < sortWindow {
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

// archived streams records from the archive, if it is this store's.
func (s *Store) archived(ctx context.Context, query RowQuery) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		if s.archive == nil {
			return
		}
		if _, err := s.progress(ctx, s.archive); err != nil {
			yield(nil, err)
			return
		}
		for row, err := range s.archive.Rows(ctx, query) {
			if err != nil {
				yield(nil, archiveError{err})
				return
			}
			if record, err := s.fromRow(&row); !yield(record, err) || err != nil {
				return
			}
		}
	}
}
