package hot

import (
	"cmp"
	"context"
	"slices"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// inputKey is a prefix of all the keys beside a flow's record, and stepsPrefix of all but the
// input. Comparing the steps then does not make etcd load the input.
func (l *layout) inputKey(id record.ID) string    { return recordKey(l.steps, id) }
func (l *layout) stepsPrefix(id record.ID) string { return l.inputKey(id) + "/" }

// flowOps returns what a transaction compares and does beside a flow's record.
func (c *conn) flowOps(t *state.Transaction) (ifs []txn.Cmp, then []txn.Op) {
	next, change := t.Change.Next, t.Change.Flow
	if next != nil && next.Input != nil && next.Fence == 0 {
		then = append(then, txn.Put(c.keys.inputKey(t.ID), c.responses.EncodeInput(t.ID, next.Input)))
	}
	if change == nil {
		return nil, then
	}
	steps := c.keys.stepsPrefix(t.ID)
	if next == nil || next.Finished() {
		input := c.keys.inputKey(t.ID)
		then = append(then, txn.DeleteRange(input, txn.End(input)))
	} else if change.Step != nil {
		key := steps + change.Step.Name
		if then = append(then, txn.Put(key, codec.EncodeStep(t.ID, change.Step))); change.Alone {
			return []txn.Cmp{txn.NotModifiedAfter(key, int64(change.Since))}, then
		}
	}
	return []txn.Cmp{unchangedSince(steps, change.Since)}, then
}

// ReadFlow returns a key's record, with its input and steps if it is an unfinished flow.
//
// It takes two reads. The record comes first, so if the two don't belong together, it is the
// record that is out of date, and no change that is decided on them can land. A flow that seems
// to have lost its steps is read again, since a caller may act on that without a write.
func (r *Records) ReadFlow(ctx context.Context, id record.ID) (*state.Flow, error) {
	found, err := r.Read(ctx, id)
	f := &state.Flow{Record: found}
	if err != nil || found == nil || found.Flow == "" || found.Finished() {
		return f, err
	}
	inputKey := r.keys.inputKey(id)
	resp, err := r.txn(ctx, nil, txn.GetRange(inputKey, txn.End(inputKey), 0))
	if err != nil {
		return nil, err
	}
	f.At = state.Version(resp.Header.Revision)
	for _, kv := range resp.Responses[0].GetResponseRange().GetKvs() {
		if string(kv.Key) == inputKey {
			f.Input, f.InputErr = r.responses.DecodeInput(id, kv.Value)
			continue
		}
		step, err := codec.DecodeStep(id, kv.Value)
		if err != nil {
			// What that step did is unknown, so the flow counts as one that has lost its steps.
			return &state.Flow{Record: found, InputErr: err, At: f.At}, nil
		}
		step.Result, step.ResultErr = r.responses.OpenBytes(record.StepID(id, step.Name), step.Stored)
		f.Steps = append(f.Steps, &step)
	}
	if f.Input == nil {
		// The flow has lost its steps, unless it has ended between the two reads.
		if now, err := r.Read(ctx, id); err != nil {
			return nil, err
		} else if now == nil || now.Version != found.Version {
			return r.ReadFlow(ctx, id)
		}
	}
	slices.SortFunc(f.Steps, func(a, b *state.Step) int { return cmp.Compare(a.Place, b.Place) })
	return f, nil
}

// ApplyFlow makes a change to the flow that it was decided on. It returns the flow as it now
// is, and whether that is this change's doing.
func (r *Records) ApplyFlow(ctx context.Context, f *state.Flow, c state.Change) (now *state.Flow, applied bool, err error) {
	reply, err := r.Write(ctx, state.Over(f.Record, c))
	if err != nil {
		return nil, false, err
	}
	if !reply.Landed {
		now, err = r.ReadFlow(ctx, f.Record.ID)
		return now, false, err
	}
	return f.After(c, reply.Record, reply.At), true, nil
}

// DropSteps deletes the input and steps of every flow, after etcd has gone back in time. They
// may lack a step that has run, and without them only an operator settles a flow.
func (d Dump) DropSteps(ctx context.Context) error {
	_, err := d.txn(ctx, nil, txn.DeleteRange(d.keys.steps, txn.End(d.keys.steps)))
	return err
}

// Suspensions signals when a flow is left for a resumer. See notify.
func (w Watches) Suspensions(ctx context.Context) <-chan struct{} {
	return w.notify(ctx, w.keys.suspended)
}
