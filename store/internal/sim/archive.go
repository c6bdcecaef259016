package sim

import (
	"bytes"
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

// archive is the database of finished records. Each row notes how far its batch reached, so
// an earlier state, such as the replica's, is the rows up to some point.
type archive struct {
	progress cold.Progress
	rows     map[record.ID]added[cold.Row]
	logs     []added[cold.LogRow]
	// earlier has how far it reached before each batch.
	earlier []int64
	// replica is how far the replica has come. It stands still until stalledUntil.
	replica      int64
	stalledUntil time.Duration
}

type added[R any] struct {
	row     R
	through int64
}

// before returns a copy that lacks the latest n batches.
func (a *archive) before(n int) *archive {
	old, kept := *a, max(0, len(a.earlier)-n)
	through := a.earlier[kept]
	old.progress.CopiedThrough, old.replica = through, min(a.replica, through)
	old.rows, old.earlier = maps.Clone(a.rows), slices.Clone(a.earlier[:kept])
	maps.DeleteFunc(old.rows, func(_ record.ID, r added[cold.Row]) bool { return r.through > through })
	old.logs = slices.DeleteFunc(slices.Clone(a.logs), func(l added[cold.LogRow]) bool { return l.through > through })
	return &old
}

func (a *archive) append(b cold.Batch) error {
	if b.From != a.progress.CopiedThrough {
		return cold.ErrArchiveMoved
	}
	a.earlier = append(a.earlier, b.From)
	a.progress.CopiedThrough, a.progress.CopiedAt = b.Through, b.At
	for _, row := range b.Rows {
		if _, exists := a.rows[row.ID]; !exists {
			a.rows[row.ID] = added[cold.Row]{row, b.Through}
		}
	}
	for _, row := range b.Logs {
		if !slices.ContainsFunc(a.logs, func(l added[cold.LogRow]) bool {
			return l.row.Fence == row.Fence && l.row.ID == row.ID && l.row.Kind == row.Kind
		}) {
			a.logs = append(a.logs, added[cold.LogRow]{row, b.Through})
		}
	}
	return nil
}

// archiveLink is a task's connection to the primary or the replica. What no simulated
// process does, such as a listing, is left to a nil interface, and panics.
type archiveLink struct {
	cold.Archive
	task    *task
	replica bool
}

func (l archiveLink) do(ctx context.Context, verb string, serve func(*archive) error) error {
	_, err := call(ctx, l.task, verb, "", func() (struct{}, error) { return struct{}{}, serve(l.task.world.archive) })
	return err
}

func (l archiveLink) Init(ctx context.Context) error {
	return l.do(ctx, "archive init", func(a *archive) error { a.progress.Identity = "simulated"; return nil })
}

func (l archiveLink) Migrate(ctx context.Context) error {
	return l.do(ctx, "archive migration", func(*archive) error { return nil })
}

func (l archiveLink) Bind(ctx context.Context, store string) error {
	return l.do(ctx, "archive bind", func(a *archive) error {
		if a.progress.Store == "" {
			a.progress.Store = store
		}
		return nil
	})
}

func (l archiveLink) Lookup(ctx context.Context, ids []record.ID, twins ...cold.Twins) (cold.Progress, []cold.Row, error) {
	type snapshot struct {
		progress cold.Progress
		rows     []cold.Row
	}
	s, err := call(ctx, l.task, "archive look-up", "", func() (s snapshot, _ error) {
		a := l.task.world.archive
		l.task.queries++
		if s.progress = a.progress; l.replica {
			s.progress.CopiedThrough = a.replica
		}
		for _, id := range ids {
			if r, ok := a.rows[id]; ok && r.through <= s.progress.CopiedThrough {
				s.rows = append(s.rows, r.row)
			}
		}
		if len(twins) == 0 {
			return s, nil
		}
		for id, r := range a.rows {
			if r.through <= s.progress.CopiedThrough && !slices.Contains(ids, id) &&
				slices.ContainsFunc(twins, func(t cold.Twins) bool { return t.Matches(&r.row) }) {
				s.rows = append(s.rows, r.row)
			}
		}
		slices.SortFunc(s.rows, func(a, b cold.Row) int { return bytes.Compare(a.ID[:], b.ID[:]) })
		return s, nil
	})
	return s.progress, s.rows, err
}

func (l archiveLink) Append(ctx context.Context, b cold.Batch) error {
	return l.do(ctx, "archive append", func(a *archive) error {
		err := a.append(b)
		if err == nil {
			l.task.world.copied(b)
		}
		return err
	})
}

func (l archiveLink) Logs(ctx context.Context, prefix []byte) iter.Seq2[cold.LogRow, error] {
	return func(yield func(cold.LogRow, error) bool) {
		rows, err := call(ctx, l.task, "archive log", "", func() (rows []cold.LogRow, _ error) {
			for _, entry := range l.task.world.archive.logs {
				if bytes.HasPrefix(entry.row.ID[:], prefix) {
					rows = append(rows, entry.row)
				}
			}
			return rows, nil
		})
		if err != nil {
			yield(cold.LogRow{}, err)
		}
		for _, row := range rows {
			if !yield(row, nil) {
				return
			}
		}
	}
}

// Expire drops nothing, since a run is far shorter than the retention. It fails the run if
// a wrong clock makes the store think otherwise.
func (l archiveLink) Expire(ctx context.Context, before time.Time, _ int) (int, error) {
	w := l.task.world
	return 0, l.do(ctx, "archive expiry", func(*archive) error {
		if before.After(w.epoch.Add(-maxSkew)) {
			w.fail(nil, "responses are kept for the retention", "they were dropped up to "+before.String())
		}
		return nil
	})
}

// ExpireLabels has nothing to drop, since no simulated request has a label.
func (archiveLink) ExpireLabels(context.Context, time.Time, int) (int, error) { return 0, nil }
