package settle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/idem/idem/store"
)

// FromFile applies a file's verdicts. If a line names an id that the store never had,
// it changes nothing and returns no items. After any other error, the items tell how
// far it came.
func FromFile(ctx context.Context, s *store.Store, lines []Line, o Options) ([]Item, error) {
	if err := checkIDs(ctx, s, lines, o); err != nil {
		return nil, err
	}
	items := make([]Item, len(lines))
	for i, line := range lines {
		items[i] = Item{Line: line.Number, ID: line.ID, Fence: line.Fence, Result: NotReached}
		items[i].note(line.Verdict)
	}
	return items, o.each(ctx, "settling", len(lines), func(ctx context.Context, i int) error {
		return o.applyLine(ctx, s, &lines[i], &items[i])
	})
}

func checkIDs(ctx context.Context, s *store.Store, lines []Line, o Options) error {
	unknown := make([]bool, len(lines))
	o.Rate = 0 // it only reads
	err := o.each(ctx, "checking", len(lines), func(ctx context.Context, i int) error {
		_, err := s.Get(ctx, lines[i].ID)
		if errors.Is(err, store.ErrNotFound) {
			var log []store.LogEntry
			log, err = s.Log(ctx, lines[i].ID)
			unknown[i] = len(log) == 0
		}
		return err
	})
	var bad badLines
	for i, line := range lines {
		if unknown[i] {
			bad.add(line.Number, errors.New("this store has never had a dead letter with that id"))
		}
	}
	return cmp.Or(err, bad.err())
}

func (o Options) applyLine(ctx context.Context, s *store.Store, line *Line, item *Item) error {
	closes := line.Verdict.Outcome == store.Unknown
	if closes && (!o.Close || line.Blank) {
		item.Result = Pending
		return nil
	}
	// An attempt moves from the record to the log when its key is freed. Reading the record
	// before the log therefore misses no attempt.
	record, err := s.Get(ctx, line.ID)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	free := err != nil
	if item.Key, item.Labels = record.Key, record.Labels; line.Rounding > 0 {
		if pinned, err := pinFence(ctx, s, &record, line, item); !pinned {
			return err
		}
	}
	meant := line.Fence == 0 || line.Fence == record.Fence
	if record.Flow != "" && (!record.Finished() || line.Step != "") {
		return o.applyToFlow(ctx, s, line, item)
	}
	if line.Verdict.Outcome == store.NoEffect {
		log, err := s.Log(ctx, line.ID)
		if err != nil {
			return err
		}
		freed := slices.ContainsFunc(log, func(e store.LogEntry) bool {
			return e.Attempt.Fence != record.Fence && cmp.Or(line.Fence, e.Attempt.Fence) == e.Attempt.Fence
		})
		switch {
		case freed && meant && record.State == store.InDoubt:
			item.Result = Refused
			item.Detail = fmt.Sprintf("the key was freed before, and a later attempt is in doubt: look into that one, and give its fence, %d", record.Fence)
			return nil
		case freed:
			item.Result = Already
			return nil
		}
	} else if meant && record.Finished() && closes == (record.State == store.InDoubt) && (closes || record.Status == line.Verdict.Response.Status) {
		item.Result = Already
		return nil
	}
	if free {
		item.Result, item.Detail = Refused, "the key has been freed: see `idem keys get`"
		return nil
	}
	item.Fence = cmp.Or(line.Fence, record.Fence)
	return o.resolve(ctx, s, item, line.resolution())
}
