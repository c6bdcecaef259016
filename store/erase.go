package store

import (
	"context"
	"iter"

	"github.com/idem/idem/store/internal/tiers"
)

// Erase removes what records say: their responses, scopes, labels, steps and reasons, from both
// tiers, waiting events and every running process's cache. Each keeps its receipt, so a retry gets
// ErrResponseExpired and does not run, and its log says who erased it and why.
//
// An open or a damaged record is not erased and stops no other, and the error is then ErrOpen or
// ErrDamaged. If there is nothing to erase, it is ErrNotFound. After any other, call it again: that
// completes it, even if it returns ErrNotFound.
func (s *Store) Erase(ctx context.Context, e Erasure) (Erased, error) {
	return tiers.Erase(ctx, s.pair, e)
}

// Verdicts streams the log entries of all keys, freed ones too, in no useful order. The filter's
// times bound when an entry was made, and its State, OpenOnly and Limit don't count. An error is
// the last element.
func (s *Store) Verdicts(ctx context.Context, f Filter) iter.Seq2[LogEntry, error] {
	return s.reader.Verdicts(ctx, f)
}
