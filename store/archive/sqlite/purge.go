package sqlite

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/idem/idem/store/internal/retry"
)

const (
	// purgePages is how many pages a purge reads in one step.
	purgePages = 1024
	// purgeRest is the pause after a step, as a multiple of the time that it took.
	purgeRest = 4
)

var errOldReader = errors.New("a long read by another program keeps the write-ahead log from being emptied")

// Purge removes the two traces that secure_delete leaves of a deleted row. When SQLite moves a row
// to another page, a copy can stay in the unused middle of the old one. And the write-ahead log has
// pages as they were before. VACUUM would do too, but it stops all writes and needs the disk twice over.
func (e *engine) Purge(ctx context.Context) error {
	var pages, autoVacuum int64
	if err := e.Reader.QueryRowContext(ctx, "SELECT * FROM pragma_page_count, pragma_auto_vacuum").Scan(&pages, &autoVacuum); err != nil {
		return err
	}
	// With auto_vacuum, which idem never sets, there are map pages that could pass for a tree's.
	for left := pages; left > 0 && autoVacuum == 0; {
		began, first := time.Now(), e.purged.Load()%pages+1
		last := min(first+purgePages-1, pages)
		if err := e.clearGaps(ctx, first, last); err != nil {
			return err
		}
		e.purged.Store(last)
		if left -= last - first + 1; !retry.Sleep(ctx, purgeRest*time.Since(began)) {
			return ctx.Err()
		}
	}
	busy, err := e.checkpoint(ctx, "TRUNCATE")
	if err == nil && busy {
		return errOldReader
	}
	return err
}

// clearGaps finds the pages with a reader, so that the writer is held only for the few that need it.
func (e *engine) clearGaps(ctx context.Context, first, last int64) error {
	soiled, err := e.soiledPages(ctx, first, last)
	if err != nil || len(soiled) == 0 {
		return err
	}
	return e.Write(ctx, func(tx *sql.Tx) error {
		for _, number := range soiled {
			var page []byte
			var pages int64
			err := tx.QueryRowContext(ctx, "SELECT data, (SELECT * FROM pragma_page_count) FROM sqlite_dbpage WHERE pgno = ?", number).Scan(&page, &pages)
			if err != nil {
				return err
			}
			clear(gapOf(page, pages))
			if _, err := tx.ExecContext(ctx, "UPDATE sqlite_dbpage SET data = ? WHERE pgno = ?", page, number); err != nil {
				return err
			}
		}
		return nil
	})
}

func (e *engine) soiledPages(ctx context.Context, first, last int64) (soiled []int64, _ error) {
	rows, err := e.Reader.QueryContext(ctx, `WITH RECURSIVE span(n) AS (SELECT $1 UNION ALL SELECT n + 1 FROM span WHERE n < $2)
		SELECT n, data FROM span CROSS JOIN sqlite_dbpage ON pgno = n`, first, last)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var number int64
		var page sql.RawBytes
		if err := rows.Scan(&number, &page); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(gapOf(page, 0), func(b byte) bool { return b != 0 }) {
			soiled = append(soiled, number)
		}
	}
	return soiled, rows.Err()
}

// headerSizes has the kinds of page that hold rows, by their first byte: an index's inner page, an
// index's leaf and a table's leaf. See https://www.sqlite.org/fileformat.html#b_tree_pages.
var headerSizes = map[byte]int{2: 12, 10: 8, 13: 8}

// gapOf returns the bytes between a page's pointers and its rows, in a file of so many pages. It
// returns none unless it is sure of them.
func gapOf(page []byte, pages int64) []byte {
	header := headerSizes[page[0]]
	// Other pages begin with a page number, whose first byte is smaller unless the file is huge.
	if header == 0 || pages >= int64(page[0])<<24 {
		return nil
	}
	number := func(at int) int { return int(binary.BigEndian.Uint16(page[at:])) }
	start, end := header+2*number(3), number(5)
	if start > end || end > len(page) {
		return nil
	}
	for at := header; at < start; at += 2 {
		if number(at) < end {
			return nil // The page is damaged, and a row may lie in what looks unused.
		}
	}
	return page[start:end]
}
