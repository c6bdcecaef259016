package cold

import (
	"context"
	"iter"
	"log/slog"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// none is "archive none": it takes everything, keeps nothing, and misses nothing that
// it was meant to keep.
type none struct{}

func (none) Keeps() bool                                          { return false }
func (none) Inspect(context.Context, bool) (Progress, error)      { return Progress{}, nil }
func (none) Migrate(context.Context) error                        { return nil }
func (none) RefuseReadOnly(context.Context) error                 { return nil }
func (none) Confirm(context.Context, state.Position) error        { return nil }
func (none) Bind(context.Context) error                           { return nil }
func (none) Progress(context.Context) (Progress, error)           { return Progress{}, nil }
func (none) CheckReplica(context.Context) (state.Position, error) { return 0, ErrNoReplica }

func (none) LookUp(context.Context, record.ID, state.Need) (state.Sighting, error) {
	return state.Sighting{Primary: true}, nil
}

func (none) Lacks(context.Context, []record.ID) ([]record.ID, error)           { return nil, nil }
func (none) Records(context.Context, RowQuery) iter.Seq2[*state.Record, error] { return nothing }
func (none) Entries(context.Context, []byte) iter.Seq2[*state.Entry, error]    { return nothing }

func (none) Settings(context.Context) (*state.Settings, error) { return nil, nil }

func (none) Copy(context.Context, *state.Settings, state.Position, state.Position, []codec.Value) error {
	return nil
}
func (none) Filter(*state.Settings, state.Position, *slog.Logger) func(context.Context) {
	return func(context.Context) {}
}
func (none) Expire(context.Context, time.Time, int) (int, error) { return 0, nil }
func (none) Rows() Rows                                          { return noRows{} }

type noRows struct{ Upkeep }

func (noRows) Lookup(context.Context, []record.ID, ...Twins) (Progress, []Row, error) {
	return Progress{}, nil, nil
}

func (noRows) Append(context.Context, Batch) error                   { return nil }
func (noRows) Rows(context.Context, RowQuery) iter.Seq2[Row, error]  { return nothing }
func (noRows) Logs(context.Context, []byte) iter.Seq2[LogRow, error] { return nothing }

func nothing[T any](func(T, error) bool) {}
