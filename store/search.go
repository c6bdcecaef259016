package store

import (
	"context"
	"errors"

	"github.com/idem/idem/store/record"
)

// PageLetters returns the sums of DeadLetters, and one page of those that a query selects.
// While a runner is up, its cost does not grow with their number.
func (s *Store) PageLetters(ctx context.Context, q record.LetterQuery) (record.LetterPage, error) {
	return s.reader.PageLetters(ctx, q)
}

// FindKeyOrID is Find and FindLog for text as a key, followed by Get and Log if it can be an id. It
// tries both, since a key may itself be 64 hex digits.
func (s *Store) FindKeyOrID(ctx context.Context, text string) (found record.Found, err error) {
	if found.Records, err = s.Find(ctx, text); err == nil {
		found.Log, err = s.FindLog(ctx, text)
	}
	id, notID := ParseID(text)
	if err != nil || notID != nil {
		return found, err
	}
	if r, err := s.Get(ctx, id); err == nil {
		found.Records = append(found.Records, r)
	} else if !errors.Is(err, ErrNotFound) {
		return found, err
	}
	log, err := s.Log(ctx, id)
	found.Log = append(found.Log, log...)
	return found, err
}

// FindLabel is Find and FindLog for up to limit keys that have a label, freed ones too.
func (s *Store) FindLabel(ctx context.Context, label Label, limit int) (record.Found, error) {
	return s.reader.FindLabel(ctx, label, limit)
}

// Reach says what a search can still find. It reads a bounded sample of the records.
func (s *Store) Reach(ctx context.Context) (record.Reach, error) { return s.reader.Reach(ctx) }
