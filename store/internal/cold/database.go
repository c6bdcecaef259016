package cold

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

const (
	// lookupTimeout bounds a read that a request waits for.
	lookupTimeout = 1500 * time.Millisecond
	// bulkTimeout bounds a call that moves many responses.
	bulkTimeout = 30 * time.Second
)

// ErrNoReplica means that this process has no replica.
var ErrNoReplica = errors.New("there is no replica")

// Failure marks an error as the archive's, and passes nil through.
func Failure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", state.ErrArchive, err)
}

// bulkValue makes a call within bulkTimeout, and marks its failure.
func bulkValue[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, bulkTimeout)
	defer cancel()
	value, err := call(ctx)
	return value, Failure(err)
}

func bulk(ctx context.Context, call func(context.Context) error) error {
	_, err := bulkValue(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, call(ctx) })
	return err
}

// database is the tier on a real archive.
type database struct {
	primary, replica *source // replica may be nil.
	replicaDown      atomic.Bool
	responses        codec.Responses
	filter           *atomic.Pointer[filter]
}

func newDatabase(primary, replica Archive, responses codec.Responses, settings func() *state.Settings) *database {
	return &database{
		primary: newSource(primary, settings), replica: newSource(replica, settings),
		responses: responses, filter: new(atomic.Pointer[filter]),
	}
}

func (*database) Keeps() bool { return true }

func (d *database) Rows() Rows { return d.primary.archive }

func (d *database) Inspect(ctx context.Context, create bool) (Progress, error) {
	if create {
		if err := d.primary.archive.Init(ctx); err != nil {
			return Progress{}, Failure(err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, retry.StartTimeout)
	defer cancel()
	p, _, err := d.primary.archive.Lookup(ctx, nil)
	return p, Failure(err)
}

// Migrate has a time limit, since a mover that hung here would stay elected and copy nothing.
func (d *database) Migrate(ctx context.Context) error {
	return bulk(ctx, d.primary.archive.Migrate)
}

func (d *database) RefuseReadOnly(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if checker, ok := d.primary.archive.(WriteChecker); ok {
		if err := checker.CheckWritable(ctx); errors.Is(err, ErrReadOnly) {
			return Failure(err)
		}
	}
	return nil
}

// Confirm appends nothing. A database makes its commits durable in order, so this one
// vouches for all before it.
func (d *database) Confirm(ctx context.Context, through state.Position) error {
	return bulk(ctx, func(ctx context.Context) error {
		return d.primary.archive.Append(ctx, Batch{From: int64(through), Through: int64(through)})
	})
}

func (d *database) Bind(ctx context.Context) error {
	settings := d.primary.settings()
	if err := d.primary.archive.Bind(ctx, settings.Identity); err != nil {
		return Failure(err)
	}
	p, err := d.Inspect(ctx, false)
	if err != nil {
		return err
	}
	return settings.CheckArchive(p.Identity, p.Store)
}

func (d *database) Progress(ctx context.Context) (Progress, error) {
	at := time.Now()
	p, _, err := d.primary.snapshot(ctx, nil, lookupTimeout)
	if err == nil {
		d.confirmFilter(ctx, p.Through(), at)
	}
	return p, err
}

func (d *database) CheckReplica(ctx context.Context) (state.Position, error) {
	if d.replica == nil {
		return 0, ErrNoReplica
	}
	p, _, err := d.replica.snapshot(ctx, nil, lookupTimeout)
	d.replicaDown.Store(err != nil)
	return p.Through(), err
}

// LookUp believes a record from the replica however far that lags, since finished
// records never change.
func (d *database) LookUp(ctx context.Context, id record.ID, need state.Need) (state.Sighting, error) {
	if through, sure := d.filter.Load().lacks(d.primary.settings(), id, need); sure {
		return state.Sighting{Through: through}, nil
	}
	if d.replica != nil && !need.Primary && !d.replicaDown.Load() {
		if seen, err := d.lookIn(ctx, d.replica, id, need); err == nil && !d.mayHaveErased(seen) && (seen.Record != nil || seen.Through >= need.Through) {
			return seen, nil
		}
	}
	return d.lookIn(ctx, d.primary, id, need)
}

// mayHaveErased reports whether a replica's record may be one that has been erased since.
func (d *database) mayHaveErased(seen state.Sighting) bool {
	return (seen.Record != nil || len(seen.Others) > 0) && seen.Through < d.primary.settings().ErasedThrough
}

func (d *database) lookIn(ctx context.Context, s *source, id record.ID, need state.Need) (state.Sighting, error) {
	found, err := s.lookups.Do(ctx, id, 0, newQuestion(id, need))
	if errors.Is(err, state.ErrNotSent) {
		err = Failure(err) // It is the queue's, which does not say which tier is slow.
	}
	seen := state.Sighting{Through: found.through, Primary: s == d.primary}
	for _, row := range found.rows {
		r, err := d.recordOf(row)
		if err != nil {
			return seen, err
		}
		if r.ID == id {
			seen.Record = r
		} else {
			seen.Others = append(seen.Others, r)
		}
	}
	return seen, err
}

func (d *database) Lacks(ctx context.Context, ids []record.ID) ([]record.ID, error) {
	_, rows, err := d.primary.snapshot(ctx, ids, bulkTimeout)
	has := make(map[record.ID]bool, len(rows))
	for i := range rows {
		has[rows[i].ID] = rows[i].Damage == nil
	}
	return slices.DeleteFunc(slices.Clone(ids), func(id record.ID) bool { return has[id] }), err
}

func (d *database) Records(ctx context.Context, query RowQuery) iter.Seq2[*state.Record, error] {
	return func(yield func(*state.Record, error) bool) {
		if _, err := d.Progress(ctx); err != nil {
			yield(nil, err)
			return
		}
		decoded(d.primary.archive.Rows(ctx, query), d.listedRecord)(yield)
	}
}

func (d *database) Entries(ctx context.Context, prefix []byte) iter.Seq2[*state.Entry, error] {
	return decoded(d.primary.archive.Logs(ctx, prefix), d.listedEntry)
}

// decoded ends after the first error.
func decoded[R, T any](rows iter.Seq2[R, error], decode func(*R) (*T, error)) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		for row, err := range rows {
			if err != nil {
				yield(nil, Failure(err))
				return
			}
			if value, err := decode(&row); !yield(value, err) || err != nil {
				return
			}
		}
	}
}

func (d *database) Settings(ctx context.Context) (*state.Settings, error) {
	value, err := d.primary.archive.Settings(ctx)
	if err != nil || value == nil {
		return nil, Failure(err)
	}
	return codec.DecodeSettings(value)
}

func (d *database) Copy(ctx context.Context, settings *state.Settings, from, through state.Position, values []codec.Value) error {
	b := Batch{From: int64(from), Through: int64(through), Settings: codec.EncodeSettings(settings), Rows: make([]Row, 0, len(values))}
	for _, v := range values {
		if err := b.add(v); err != nil {
			return err
		}
	}
	if err := b.MakeCurrent(); err != nil {
		return err
	}
	if err := bulk(ctx, func(ctx context.Context) error { return d.primary.archive.Append(ctx, b) }); err != nil {
		return err
	}
	d.filter.Load().note(&b)
	return nil
}

func (d *database) Expire(ctx context.Context, before time.Time, limit int) (int, error) {
	return bulkValue(ctx, func(ctx context.Context) (int, error) { return d.primary.archive.Expire(ctx, before, limit) })
}
