package tables

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

// A look-up that misses lets a key run, so a miss needs proof. An index has no checksums,
// but an entry whose bits have changed stays where it was. A search for its id therefore
// ends beside it, and so does any other search that it sends the wrong way. In the first
// case the entry nearly equals the id, and in the second it is out of order. So a look-up
// also reads the two entries on each side of an id, from the page that it has read anyway.
// That holds for one changed entry in a page. A check finds the rest.

// neighbours is the part of the index around one id. An entry is an id, or its leading bytes.
type neighbours struct {
	id record.ID
	// Each side starts with the entry nearest to the id, which may equal it.
	above, below [][]byte
}

// parseNeighbours reads one item of the last column of Engine.Lookup.
func parseNeighbours(item string) (n neighbours, err error) {
	id, sides, _ := strings.Cut(item, ":")
	above, below, _ := strings.Cut(sides, ":")
	n.id, err = record.ParseID(id)
	side := func(text string) (entries [][]byte) {
		for digits := range strings.FieldsSeq(text) {
			entry, _ := hex.DecodeString(digits) // The database wrote the digits.
			entries = append(entries, entry)
		}
		return entries
	}
	n.above, n.below = side(above), side(below)
	return n, err
}

func (n *neighbours) inOrder() bool {
	leadsAway := func(side [][]byte, wrong int) bool {
		last := n.id[:]
		for _, entry := range side {
			if size := min(len(last), len(entry)); bytes.Compare(entry[:size], last[:size]) == wrong {
				return false
			}
			last = entry
		}
		return true
	}
	return leadsAway(n.above, -1) && leadsAway(n.below, +1)
}

// resembles reports whether an entry could be that of id, or of id's key under another
// scope, with one byte changed. Ids are hashes, so two sound ones rarely come that close.
func resembles(entry []byte, id record.ID) bool {
	key := id.KeyPrefix()
	return cold.Differences(entry, id[:]) <= 1 || cold.Differences(entry, key) == 1
}

// doubtMisses adds a row with Damage for each id whose absence the index does not prove.
func (db *DB) doubtMisses(ctx context.Context, found *snapshot) error {
	present := make(map[record.ID]bool, len(found.rows))
	for i := range found.rows {
		present[found.rows[i].ID] = true
	}
	for item := range strings.FieldsFuncSeq(found.neighbours, func(r rune) bool { return r == ',' }) {
		n, err := parseNeighbours(item)
		if err != nil {
			return err
		}
		if present[n.id] {
			continue
		}
		if sound, err := db.provesAbsence(ctx, found.schema, &n); err != nil {
			return err
		} else if !sound {
			present[n.id] = true
			found.rows = append(found.rows, cold.Row{ID: n.id, Damage: errIndex})
		}
	}
	return nil
}

var errIndex = fmt.Errorf("%w: the index of receipts and its table disagree at this id", record.ErrDamaged)

// provesAbsence reads the table only for an entry that resembles the id. Such an entry is
// innocent if it leads to a receipt that has the entry's id and is clearly another record.
func (db *DB) provesAbsence(ctx context.Context, schema Schema, n *neighbours) (bool, error) {
	if !n.inOrder() {
		return false, nil
	}
	for _, side := range [...][][]byte{n.above, n.below} {
		if len(side) == 0 || !resembles(side[0], n.id) {
			continue
		}
		cursor := rowCursor{db: db, query: cold.RowQuery{Prefix: side[0]}}
		rows, _, err := cursor.next(ctx, schema)
		innocent := slices.ContainsFunc(rows, func(row cold.Numbered) bool {
			return bytes.HasPrefix(row.ID[:], side[0]) && cold.Differences(row.ID[:], n.id[:]) > 1
		})
		if err != nil || !innocent {
			return false, err
		}
	}
	return true, nil
}
