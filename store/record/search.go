package record

import "time"

// LetterQuery selects dead letters.
type LetterQuery struct {
	// Filter's Limit is the size of a page, and must be set.
	Filter
	// Cause, if set, is a cause, or a name in DeadLetters.ByCause.
	Cause string
	// From is the Next of the page before, and empty for the first.
	From string
}

// LetterPage is one page of dead letters. Paging gives each that stays open exactly once.
//
// The oldest come first. If CountedAt is set there are too many to sort, so after the oldest few
// the rest come by id. A page then looks at a bounded number, and may be short or even empty
// without being the last.
type LetterPage struct {
	DeadLetters
	Letters []Record
	// Selected counts what the query selects on all pages. It is nil if that would take reading
	// them all.
	Selected *int
	// Next is empty on the last page.
	Next string
	// Searched is the part of the ids, from 0 to 1, that the pages so far have looked through.
	Searched float64
}

// Found is what is stored of some keys. A freed key is only in the log.
type Found struct {
	Records []Record
	// Log has each key's entries in their order.
	Log []LogEntry
	// More tells that the search stopped at its limit.
	More bool
}

// Reach is what a search can still find.
type Reach struct {
	// Receipts tells that the store has an archive, and so finds a key that ran for ever.
	Receipts bool
	// Labels is how long a finished record is found by its labels, and without Receipts, at all.
	Labels time.Duration
	// LabelNames are those of a sample of open and recent records, the most common first.
	LabelNames []string
}
