package cold

import (
	"context"
	"iter"
)

// Upkeep is the part of an Archive that backups and checks use. No request waits for it.
type Upkeep interface {
	// End returns the number of the last row, or 0. Rows are numbered in the order of
	// appending, with gaps.
	End(ctx context.Context) (int64, error)
	// Scan streams the rows that are numbered from first to last, in that order.
	Scan(ctx context.Context, first, last int64) iter.Seq2[Numbered, error]
	// LogsAfter streams the log rows of the batches that reached past a revision.
	LogsAfter(ctx context.Context, revision int64) iter.Seq2[LogRow, error]
	// Summarize takes one short step towards time filters that read only the rows near
	// their times, and reports whether there is more to do.
	Summarize(ctx context.Context) (more bool, err error)
	// Verify runs the database's own check of its pages and indexes, in one long read.
	// It returns the faults that it found.
	Verify(ctx context.Context) (faults []string, err error)
	// Reindex builds every index again from its table. Look-ups go on meanwhile.
	Reindex(ctx context.Context) error
	// Rewrite replaces rows and log rows that are damaged, in one transaction. It is the
	// only way past the triggers that keep them from changing.
	Rewrite(ctx context.Context, rows []Numbered, logs []LogRow) error
	// Dir is the directory of the archive's files, or empty if a server has them.
	Dir() string
}

// Numbered is a row with its place in the order of appending.
type Numbered struct {
	Row
	Seq int64
}
