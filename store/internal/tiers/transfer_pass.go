package tiers

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// passWriteTimeout bounds one batch's transaction in the target.
const passWriteTimeout = 2 * time.Minute

var errTargetAhead = fmt.Errorf("%w: the new archive has records that the old one lacks, so the store has gone back to an older copy: %w",
	record.ErrDataLoss, record.ReopenOnTarget)

// pass brings a transfer's target up to where the archive was when the pass began.
//
// It copies what was appended, and nothing else has to be. An erasure is a log row, which erases
// in the target as it arrives. A repair changes only damaged rows, and none of those is copied.
// The target's labels are made from the values, and it will expire and summarize for itself.
type pass struct {
	source, target cold.Rows
	// settings and through are the store's and the archive's when the pass began.
	settings *state.Settings
	through  state.Position
	// rows counts those that it has copied.
	rows int

	// batch is being gathered. Its From and Last say what the target is known to hold.
	batch cold.Batch
	size  int
}

func (t *transfer) pass(ctx context.Context) (*pass, error) {
	marks, _, err := t.Audit(ctx)
	if err != nil {
		return nil, err
	}
	if marks.Settings.MovingTo != t.identity {
		return nil, fmt.Errorf("%w: the store has given up its move to this archive: %w", record.ErrSettings, record.EmptyTarget)
	}
	if err := t.target.Bind(ctx); err != nil {
		return nil, err
	}
	target, err := t.target.Progress(ctx)
	if err != nil {
		return nil, err
	}
	// The archive's position is read after the target's, so that no other transfer can have put
	// that ahead. It is read before the rows, so that they include all that it stands for.
	source, err := t.Cold.Progress(ctx)
	if err != nil {
		return nil, err
	}
	if target.Through() > source.Through() {
		return nil, errTargetAhead
	}
	p := &pass{
		source: t.Cold.Rows(), target: t.target.Rows(), settings: marks.Settings, through: source.Through(),
		batch: cold.Batch{From: target.CopiedThrough, Through: target.CopiedThrough},
	}
	if err := p.copyRows(ctx, t.report); err != nil {
		return nil, err
	}
	if err := p.copyLogs(ctx); err != nil {
		return nil, err
	}
	p.batch.Through, p.batch.At = source.CopiedThrough, source.CopiedAt
	p.batch.Settings = codec.EncodeSettings(p.settings.MovedTo(t.identity))
	return p, p.flush(ctx)
}

func (p *pass) copyRows(ctx context.Context, report func(record.MoveProgress)) error {
	copied, end, err := p.resume(ctx)
	if err != nil {
		return err
	}
	report(record.MoveProgress{Copied: copied, Total: end})
	for row, err := range p.source.Scan(ctx, copied+1, end) {
		if err != nil {
			return cold.Failure(err)
		}
		if err := row.Check(); err != nil {
			return unfitToMove(err)
		}
		p.batch.Rows, p.size, p.rows = append(p.batch.Rows, row.Row), p.size+len(row.Value), p.rows+1
		if p.full() || row.Seq == end {
			if err := p.flush(ctx); err != nil {
				return err
			}
			report(record.MoveProgress{Copied: row.Seq, Total: end})
		}
	}
	return nil
}

// resume returns the archive's numbers for the target's last row and for its own.
//
// The target numbers its rows in the same order and with no more gaps, so its last row has
// that number or a later one in the archive. An archive that went back to an older copy has
// other attempts there, and to go on from that number would skip them.
func (p *pass) resume(ctx context.Context) (copied, end int64, err error) {
	last, err := p.target.End(ctx)
	if err == nil {
		end, err = p.source.End(ctx)
	}
	if p.batch.Last = &last; err != nil || last == 0 {
		return 0, end, cold.Failure(err)
	}
	for want, err := range p.target.Scan(ctx, last, last) {
		if err != nil {
			return 0, 0, cold.Failure(err)
		}
		for row, err := range p.source.Scan(ctx, last, end) {
			if err != nil || row.ID == want.ID && row.Fence == want.Fence {
				return row.Seq, end, cold.Failure(err)
			}
		}
	}
	return 0, 0, errTargetAhead
}

// copyLogs keeps each id's rows in one batch, so that an erasure applies to them all. A second
// erasure of an attempt adds no row, and so could not be copied later.
func (p *pass) copyLogs(ctx context.Context) error {
	for row, err := range p.changedLogs(ctx) {
		if err != nil {
			return cold.Failure(err)
		}
		if err := row.Check(); err != nil {
			return unfitToMove(err)
		}
		if n := len(p.batch.Logs); p.full() && n > 0 && p.batch.Logs[n-1].ID != row.ID {
			if err := p.flush(ctx); err != nil {
				return err
			}
		}
		p.batch.Logs, p.size = append(p.batch.Logs, row), p.size+len(row.Value)+len(row.Reason)
		if row.Kind == record.LogErased {
			p.size += maxCopyBytes / erasureBatch // Each takes several round trips, so a batch has few.
		}
	}
	return nil
}

// changedLogs streams the whole log of each id that has a row past the target's position.
func (p *pass) changedLogs(ctx context.Context) iter.Seq2[cold.LogRow, error] {
	if p.batch.From == 0 {
		return p.source.Logs(ctx, nil) // The rows of format 1 have no position.
	}
	return func(yield func(cold.LogRow, error) bool) {
		var previous record.ID
		for added, err := range p.source.LogsAfter(ctx, p.batch.From) {
			if err != nil {
				yield(added, err)
				return
			}
			if added.ID == previous {
				continue
			}
			previous = added.ID
			for row, err := range p.source.Logs(ctx, added.ID[:]) {
				if !yield(row, err) {
					return
				}
			}
		}
	}
}

func unfitToMove(damage error) error {
	return fmt.Errorf("the archive can't move while a row of it is unreadable (%w): %w", damage, record.CheckThenMove)
}

func (p *pass) full() bool {
	return len(p.batch.Rows)+len(p.batch.Logs) >= maxCopyRows || p.size >= maxCopyBytes
}

// flush fails with cold.ErrArchiveMoved if the target holds more or less than this pass has
// left in it: another transfer is at work, or the target has lost its latest commits.
func (p *pass) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, passWriteTimeout)
	defer cancel()
	p.batch.IndexLabels()
	if err := p.target.Append(ctx, p.batch); err != nil {
		return cold.Failure(err)
	}
	p.batch, p.size = cold.Batch{From: p.batch.Through, Through: p.batch.Through, Last: new(*p.batch.Last + int64(len(p.batch.Rows)))}, 0
	return nil
}
