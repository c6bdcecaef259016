package cold

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

func (d *database) recordOf(row *Row) (*state.Record, error) {
	if row.Damage != nil {
		return nil, fmt.Errorf("receipt %s: %w", row.ID, row.Damage)
	}
	if row.Value == nil {
		if err := row.checkReceipt(); err != nil {
			return nil, err
		}
		return row.receipt(), nil
	}
	r, err := codec.DecodeRecord(row.ID, row.Value)
	if err != nil {
		return nil, err
	}
	r.Archived = true
	d.responses.Open(r)
	return r, nil
}

func (r *Row) receipt() *state.Record {
	return &state.Record{Record: record.Record{
		ID: r.ID, State: r.State, Fingerprint: r.Fingerprint, Fence: r.Fence, Status: r.Status,
		StartedAt: r.StartedAt.UTC(), FinishedAt: r.FinishedAt.UTC(), ResponseErr: record.ErrResponseExpired, Archived: true,
	}}
}

func (d *database) entryOf(row *LogRow) (*state.Entry, error) {
	if row.Value == nil {
		if err := row.Sum.Check(row.sum()); err != nil {
			return nil, fmt.Errorf("log of %s: %w", row.ID, err)
		}
		return &state.Entry{
			Kind: row.Kind, Signature: row.signature(),
			Attempt: state.Record{Record: record.Record{ID: row.ID, Fence: row.Fence}},
		}, nil
	}
	e, err := codec.DecodeEntry(row.ID, row.Value)
	d.responses.Open(&e.Attempt)
	return &e, err
}

func (r *Row) sum() codec.Sum {
	numbers := []int64{int64(r.State), int64(r.Status), r.Fence, r.StartedAt.UnixMicro(), r.FinishedAt.UnixMicro()}
	return codec.RowSum(r.ID, numbers, r.Fingerprint[:], r.EndpointSum)
}

func (r *LogRow) sum() codec.Sum {
	return codec.RowSum(r.ID, []int64{r.Fence, r.At.UnixMicro()}, []byte(r.Kind), []byte(r.By), []byte(r.Reason))
}

// MakeCurrent gives the batch's rows this program's format. A row that has a checksum
// keeps it, so that damage on the way here still shows.
func (b *Batch) MakeCurrent() (err error) {
	for i := range b.Rows {
		row := &b.Rows[i]
		row.Sum = cmp.Or(row.Sum, row.sum())
		if row.Value, err = (codec.Value{ID: row.ID, Bytes: row.Value}).Current(); err != nil {
			return err
		}
	}
	for i := range b.Logs {
		row := &b.Logs[i]
		row.Sum = cmp.Or(row.Sum, row.sum())
		if row.Value, err = (codec.Value{ID: row.ID, IsLog: true, Bytes: row.Value}).Current(); err != nil {
			return err
		}
	}
	return nil
}

// add makes a row of a value from etcd. A damaged one is kept as it is, under the row of its
// stand-in, so that it holds no other up and its key stays taken.
func (b *Batch) add(v codec.Value) error {
	var at time.Time
	if v.IsLog {
		e, err := codec.DecodeEntry(v.ID, v.Bytes)
		if at = e.At; damaged(err) {
			e, at = codec.SalvageEntry(v.ID, v.Bytes), time.Time{}
		} else if err != nil {
			return err
		}
		b.indexEntry(&e)
		b.Logs = append(b.Logs, LogRow{ID: v.ID, Fence: e.Attempt.Fence, Kind: e.Kind, At: e.At, By: author(e.Signature), Reason: e.Reason, Value: v.Bytes})
	} else {
		r, err := codec.DecodeRecord(v.ID, v.Bytes)
		if err == nil {
			at = r.FinishedAt
		} else if damaged(err) {
			r = codec.Salvage(v.ID, v.Bytes, true)
		} else {
			return err
		}
		b.index(r, at)
		b.Rows = append(b.Rows, Row{
			ID: v.ID, Fingerprint: r.Fingerprint, State: r.State, Status: r.Status, Fence: r.Fence,
			StartedAt: r.StartedAt, FinishedAt: r.FinishedAt, EndpointSum: endpointSum(r), Value: v.Bytes,
		})
	}
	if at.After(b.At) {
		b.At = at
	}
	return nil
}

// endpointSum is nil for a record that has been erased, whose endpoint is not known.
func endpointSum(r *state.Record) []byte {
	if r.Key == "" {
		return nil
	}
	return codec.EndpointSum(r.Endpoint)
}

// author is LogRow.By. An authenticated name comes after a NUL, which no name has.
func author(s state.Signature) string {
	if s.Authenticated == "" {
		return s.By
	}
	return s.By + "\x00" + s.Authenticated
}

func (r *LogRow) signature() state.Signature {
	by, authenticated, _ := strings.Cut(r.By, "\x00")
	return state.Signature{At: r.At.UTC(), By: by, Authenticated: authenticated, Reason: r.Reason}
}

// WrittenAt is when a record finished, or when a log entry was made. For a damaged one it is
// zero.
func WrittenAt(v codec.Value) (time.Time, error) {
	var b Batch
	err := b.add(v)
	return b.At, err
}
