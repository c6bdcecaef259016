package store

import (
	"context"

	"github.com/idem/idem/store/record"
)

// PageLetters returns the sums of DeadLetters, and one page of those that a query selects.
// While a runner is up, its cost does not grow with their number.
func (s *Store) PageLetters(ctx context.Context, q record.LetterQuery) (record.LetterPage, error) {
	return s.reader.PageLetters(ctx, q)
}

// FindLabel is Find and FindLog for up to limit keys that have a label, freed ones too.
func (s *Store) FindLabel(ctx context.Context, label Label, limit int) (record.Found, error) {
	return s.reader.FindLabel(ctx, label, limit)
}

// Reach says what a search can still find. It reads a bounded sample of the records.
func (s *Store) Reach(ctx context.Context) (record.Reach, error) { return s.reader.Reach(ctx) }
