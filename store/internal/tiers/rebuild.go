package tiers

import (
	"context"
	"iter"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// maxRebuilds is how many records a reopen works on at once. It fills a few batches.
const maxRebuilds = 200

// rebuildLetters makes both tiers know every dead letter that one of them does. It runs
// while the store takes no new keys.
func rebuildLetters(ctx context.Context, p *Pair) error {
	archived := map[state.Attempt]bool{}
	unsettled := func(yield func([]*state.Entry, error) bool) {
		for log, err := range byID(p.Cold.Entries(ctx, nil)) {
			letter := state.Unsettled(log)
			if letter != nil {
				archived[letter.Attempt()] = true
			}
			if (letter != nil || err != nil) && !yield(log, err) {
				return
			}
		}
	}
	err := each(ctx, maxRebuilds, unsettled, func(ctx context.Context, log []*state.Entry) error {
		if err := rebuildLetter(ctx, p, log); !damaged(err) {
			return err
		}
		return nil // The key has a damaged record, which keeps it from running.
	})
	if err != nil || !p.Cold.Keeps() {
		return err
	}
	return each(ctx, maxRebuilds, p.Hot.Scans.Letters(ctx), func(ctx context.Context, letter *state.Record) (err error) {
		if !archived[letter.Attempt()] {
			_, _, err = p.Hot.Records.Apply(ctx, letter, state.Filed(letter))
		}
		return err
	})
}

// rebuildLetter takes the archive's log of one key. It looks in the order in which records
// move, so it misses no verdict that has landed.
func rebuildLetter(ctx context.Context, p *Pair, log []*state.Entry) error {
	id := log[0].Attempt.ID
	now, err := p.Hot.Records.Read(ctx, id)
	if err != nil || now != nil && (now.Finished() || now.Fence >= state.Unsettled(log).Fence) {
		return err
	}
	if seen, err := p.Cold.LookUp(ctx, id, state.Need{Primary: true}); err != nil || seen.Record != nil {
		return err
	}
	for e, err := range p.Hot.Scans.Entries(ctx, id[:]) {
		if err != nil {
			return err
		}
		log = append(log, e)
	}
	letter := state.Unsettled(log)
	// An entry without its copy is past the retention, so a verdict came that the log no longer shows.
	if letter == nil || letter.State != record.InDoubt {
		return nil
	}
	t := state.Transaction{ID: id, Change: state.Change{Next: state.Rebuilt(letter)}}
	if now != nil {
		t.Expect = now.Version // An old snapshot has brought back an earlier attempt.
	}
	_, err = p.Hot.Records.Write(ctx, t)
	return err
}

// byID gathers entries that come in the order of their ids.
func byID(entries iter.Seq2[*state.Entry, error]) iter.Seq2[[]*state.Entry, error] {
	return func(yield func([]*state.Entry, error) bool) {
		var log []*state.Entry
		for e, err := range entries {
			if err != nil {
				yield(nil, err)
				return
			}
			if e.Kind == codec.LogDamaged {
				e.Kind = record.LogDoubt // It may have been one, and then nothing else keeps its key from running.
			}
			if len(log) > 0 && log[0].Attempt.ID != e.Attempt.ID {
				if !yield(log, nil) {
					return
				}
				log = nil
			}
			log = append(log, e)
		}
		if len(log) > 0 {
			yield(log, nil)
		}
	}
}
