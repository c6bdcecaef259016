package cold

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Check returns why a row's receipt or its value can't be trusted.
func (r *Row) Check() error {
	if err := r.checkReceipt(); err != nil || r.Value == nil {
		return err
	}
	return codec.Value{ID: r.ID, Bytes: r.Value}.Check()
}

func (r *Row) checkReceipt() error {
	err := cmp.Or(r.Damage, r.Sum.Check(r.sum()))
	if err == nil && (!r.State.Valid() || codec.Plausible(r.StartedAt) != r.StartedAt && !r.StartedAt.IsZero() || codec.Plausible(r.FinishedAt) != r.FinishedAt) {
		err = fmt.Errorf("%w: it has an impossible state or time", record.ErrDamaged)
	}
	if err != nil {
		return fmt.Errorf("receipt %s: %w", r.ID, err)
	}
	return nil
}

// Mended returns a damaged row as it was written, if that can be known: from its own value,
// from a spare copy of that, or because one changed bit explains a receipt's checksum.
func (r Row) Mended(spare []byte) (Row, bool) {
	for _, value := range [...][]byte{r.Value, spare} {
		v := codec.Value{ID: codec.ScopeID(value), Bytes: value}
		// A value that is far from the row's id is another record's, and says nothing of this one.
		if Differences(v.ID[:], r.ID[:]) > 1 || v.Check() != nil {
			continue
		}
		if b := (Batch{}); b.add(v) == nil && b.MakeCurrent() == nil {
			return b.Rows[0], true
		}
	}
	r.undoFlip()
	return r, r.Check() == nil
}

// undoFlip restores a receipt that has one changed bit. Worse damage passes for that about
// once in five million times.
func (r *Row) undoFlip() {
	if r.Sum == 0 || r.Sum == r.sum() {
		return
	}
	if bits.OnesCount32(uint32(r.Sum^r.sum())) == 1 {
		r.Sum = r.sum()
		return
	}
	sound := func() bool { return r.Sum == r.sum() }
	r.EndpointSum = slices.Clone(r.EndpointSum)
	if codec.FlipUntil(r.ID[:], sound) || codec.FlipUntil(r.Fingerprint[:], sound) || codec.FlipUntil(r.EndpointSum, sound) {
		return
	}
	for bit := range 64 {
		mask, guesses := int64(1)<<bit, [...]Row{*r, *r, *r, *r, *r}
		guesses[0].State ^= record.State(mask)
		guesses[1].Status ^= int(mask)
		guesses[2].Fence ^= mask
		guesses[3].StartedAt = time.UnixMicro(r.StartedAt.UnixMicro() ^ mask).UTC()
		guesses[4].FinishedAt = time.UnixMicro(r.FinishedAt.UnixMicro() ^ mask).UTC()
		for _, guess := range guesses {
			if guess.sum() == r.Sum {
				*r = guess
				return
			}
		}
	}
}

// GivenUp returns a sound row that has only what is still known of a damaged one. It keeps
// its key from running.
func (r Row) GivenUp() Row {
	r.Value, r.Damage = nil, nil
	if r.undoFlip(); r.checkReceipt() != nil {
		r.State, r.Status, r.EndpointSum = record.InDoubt, 0, nil
		r.StartedAt, r.FinishedAt = codec.Plausible(r.StartedAt), codec.Plausible(r.FinishedAt)
		r.Sum = r.sum()
	}
	return r
}

// Portable returns a damaged row in a form that a backup can hold. Unless it can be mended,
// it is still damaged when it is restored.
func (r Row) Portable() Row {
	mended, ok := r.Mended(nil)
	if ok || mended.checkReceipt() == nil {
		return mended
	}
	closed := r.GivenUp()
	closed.Value, closed.Sum = r.Value, ^closed.Sum
	return closed
}

// standIn is what a listing shows of a damaged row. It has its scope if that can be made out, so
// that a filter still finds it.
func (r Row) standIn() *state.Record {
	value := r.Value
	r = r.GivenUp()
	shown, salvaged := r.receipt(), codec.Salvage(r.ID, value, true)
	shown.Tenant, shown.Endpoint, shown.Key = salvaged.Tenant, salvaged.Endpoint, salvaged.Key
	shown.Cause, shown.ResponseErr = record.CauseDamaged, record.ErrDamaged
	return shown
}

// Check returns why a log row or its value can't be trusted.
func (r *LogRow) Check() error {
	if err := r.Sum.Check(r.sum()); err != nil {
		return fmt.Errorf("log of %s: %w", r.ID, err)
	}
	if r.Value == nil {
		return nil
	}
	return codec.Value{ID: r.ID, IsLog: true, Bytes: r.Value}.Check()
}

// Mended returns a damaged log row as it was written, if its value or a spare copy is sound.
func (r LogRow) Mended(spare []byte) (LogRow, bool) {
	for _, value := range [...][]byte{r.Value, spare} {
		b, v := Batch{}, codec.Value{ID: r.ID, IsLog: true, Bytes: value}
		if v.Check() == nil && b.add(v) == nil && b.MakeCurrent() == nil && b.Logs[0].Fence == r.Fence && b.Logs[0].Kind == r.Kind {
			return b.Logs[0], true
		}
	}
	return r, false
}

// GivenUpMark starts the reason of a log row that can't be trusted.
const GivenUpMark = "this entry was damaged, and read: "

// GivenUp returns a sound log row that has only what is still known of a damaged one.
func (r LogRow) GivenUp() LogRow {
	if r.Value = nil; r.Check() != nil {
		r.At, r.Reason = codec.Plausible(r.At), GivenUpMark+r.Reason
		r.Sum = r.sum()
	}
	return r
}

// Differences counts the bytes that differ, over the length of the shorter.
func Differences(a, b []byte) (count int) {
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			count++
		}
	}
	return count
}

func damaged(err error) bool { return errors.Is(err, record.ErrDamaged) }

// listedRecord and listedEntry give a stand-in for a damaged row, so that it ends no listing.

func (d *database) listedRecord(row *Row) (*state.Record, error) {
	r, err := d.recordOf(row)
	if damaged(err) {
		return row.standIn(), nil
	}
	return r, err
}

func (d *database) listedEntry(row *LogRow) (*state.Entry, error) {
	e, err := d.entryOf(row)
	if damaged(err) {
		// An erasure goes by the row's fence, which the value may have lost.
		standIn := codec.SalvageEntry(row.ID, row.Value)
		standIn.Attempt.Fence = row.Fence
		return &standIn, nil
	}
	return e, err
}
