package cold

import (
	"context"
	"iter"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Details is the part of an Archive that finds, keeps and erases what records say about
// people, as opposed to their receipts.
type Details interface {
	// Labelled streams the ids that the index has for a codec.LabelSum, the latest attempt first.
	Labelled(ctx context.Context, sum int64) iter.Seq2[record.ID, error]
	// ExpireLabels drops at most limit rows of that index from before a time, and returns how many.
	ExpireLabels(ctx context.Context, before time.Time, limit int) (int, error)
	// Reduce offers a bounded number of the values that Expire would drop before a time. Where
	// keep returns a smaller one, that takes its place, and expires as if it were from the time
	// returned. Reduce returns the time before which it has offered them all.
	Reduce(ctx context.Context, before time.Time, keep func(codec.Value) ([]byte, time.Time)) (time.Time, error)
	// Erase drops the values, the labels and the log's reasons of each id, for its attempts up
	// to a fence. Append does the same for each log row of the kind record.LogErased.
	Erase(ctx context.Context, attempts []state.Attempt) error
	// Purge overwrites whatever has been left, in files of its own, of the rows that were erased or
	// expired before the call. It paces itself, and takes time in proportion to the files.
	Purge(ctx context.Context) error
}

// SumWithoutReason is the row's checksum once its reason has been erased. A damaged row keeps
// the one that it has, so that it still shows.
func (r LogRow) SumWithoutReason() codec.Sum {
	if r.Sum.Check(r.sum()) != nil {
		return r.Sum
	}
	r.Reason = ""
	return r.sum()
}

// LabelRow is a row of the index of labels. Two with one id and sum become one, which has the
// higher fence and the later time, so that it lasts as long as any value that has the label. It has
// no time while the attempt with that fence has none.
type LabelRow struct {
	ID         record.ID
	Sum, Fence int64
	// At is when the attempt was settled. It is zero for a dead letter, whose row does not expire.
	At time.Time
}

// index adds the labels of a record that was settled at a time, or is a dead letter.
func (b *Batch) index(r *state.Record, settled time.Time) {
	for _, label := range r.Labels.Sorted() {
		b.Labels = append(b.Labels, LabelRow{ID: r.ID, Sum: codec.LabelSum(label), Fence: r.Fence, At: settled})
	}
}

func (b *Batch) indexEntry(e *state.Entry) {
	if e.Kind == record.LogDoubt {
		b.index(&e.Attempt, time.Time{})
	} else {
		b.index(&e.Attempt, e.At)
	}
}

// IndexLabels fills in the labels of rows that come from a backup. It passes over a value that
// is damaged, which is for a check to report.
func (b *Batch) IndexLabels() {
	b.Labels = nil
	for i := range b.Rows {
		if r, err := codec.DecodeRecord(b.Rows[i].ID, b.Rows[i].Value); err == nil {
			b.index(r, r.FinishedAt)
		}
	}
	for i := range b.Logs {
		if e, err := codec.DecodeEntry(b.Logs[i].ID, b.Logs[i].Value); err == nil {
			b.indexEntry(&e)
		}
	}
}

func (d *database) Labelled(ctx context.Context, label record.Label) iter.Seq2[record.ID, error] {
	return func(yield func(record.ID, error) bool) {
		for id, err := range d.primary.archive.Labelled(ctx, codec.LabelSum(label)) {
			if !yield(id, Failure(err)) {
				return
			}
		}
	}
}

func (d *database) ExpireLabels(ctx context.Context, before time.Time, limit int) (int, error) {
	return bulkValue(ctx, func(ctx context.Context) (int, error) { return d.primary.archive.ExpireLabels(ctx, before, limit) })
}

func (d *database) KeepForAudit(ctx context.Context, before time.Time, extra time.Duration) (time.Time, error) {
	reduce := func(v codec.Value) ([]byte, time.Time) {
		reduced, written := withoutResponse(v)
		if until := written.Add(extra); !until.Before(before) {
			return reduced, until
		}
		return nil, time.Time{}
	}
	return bulkValue(ctx, func(ctx context.Context) (time.Time, error) { return d.primary.archive.Reduce(ctx, before, reduce) })
}

// withoutResponse also returns when the value was written. Both are zero if it is damaged.
func withoutResponse(v codec.Value) ([]byte, time.Time) {
	if !v.IsLog {
		r, err := codec.DecodeRecord(v.ID, v.Bytes)
		if err != nil {
			return nil, time.Time{}
		}
		return codec.EncodeRecord(r.WithoutResponse()), r.FinishedAt
	}
	e, err := codec.DecodeEntry(v.ID, v.Bytes)
	if err != nil {
		return nil, time.Time{}
	}
	e.Attempt = *e.Attempt.WithoutResponse()
	return codec.EncodeEntry(&e), e.At
}

func (d *database) Erase(ctx context.Context, attempts []state.Attempt) error {
	return bulk(ctx, func(ctx context.Context) error { return d.primary.archive.Erase(ctx, attempts) })
}

func (d *database) Purge(ctx context.Context) error { return Failure(d.primary.archive.Purge(ctx)) }

func (none) Purge(context.Context) error                                        { return nil }
func (none) Labelled(context.Context, record.Label) iter.Seq2[record.ID, error] { return nothing }
func (none) ExpireLabels(context.Context, time.Time, int) (int, error)          { return 0, nil }
func (none) Erase(context.Context, []state.Attempt) error                       { return nil }

func (none) KeepForAudit(_ context.Context, before time.Time, _ time.Duration) (time.Time, error) {
	return before, nil
}
