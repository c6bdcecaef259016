package show

import (
	"cmp"
	"io"
	"strings"
	"unicode/utf8"
)

const (
	// pageRows is how many rows are held back to find the columns' widths.
	pageRows = 500
	// maxColumn keeps one very long cell from padding every other row.
	maxColumn = 72
	gutter    = 2
)

// Table prints aligned rows in constant memory. Columns are as wide as the widest
// cell so far, so in a long listing they may widen but never shrink.
type Table struct {
	out    io.Writer
	rows   [][]string
	widths []int
	err    error
}

// NewTable returns a table whose first row, if any is given, is its heading.
func NewTable(out io.Writer, heading ...string) *Table {
	t := &Table{out: out}
	if len(heading) > 0 {
		t.Row(heading...)
	}
	return t
}

// Row adds a row. Cells are escaped, and an empty one is shown as "-".
func (t *Table) Row(cells ...string) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		row[i] = cmp.Or(Escape(cell), "-")
		t.widths[i] = max(t.widths[i], min(utf8.RuneCountInString(row[i]), maxColumn))
	}
	if t.rows = append(t.rows, row); len(t.rows) >= pageRows {
		// The table remembers a failure, and Err returns it.
		_ = t.Flush()
	}
}

// Field adds a row of a name and its value, unless the value is empty.
func (t *Table) Field(name, value string) {
	if value != "" {
		t.Row(name, value)
	}
}

// Err returns the first error in writing.
func (t *Table) Err() error { return t.err }

// Flush prints the rows that are held back, and returns the first error in writing.
func (t *Table) Flush() error {
	var page strings.Builder
	for _, row := range t.rows {
		last := len(row) - 1
		for i, cell := range row[:last] {
			page.WriteString(cell + strings.Repeat(" ", gutter+max(0, t.widths[i]-utf8.RuneCountInString(cell))))
		}
		page.WriteString(row[last] + "\n")
	}
	if t.rows = t.rows[:0]; t.err == nil {
		_, t.err = io.WriteString(t.out, page.String())
	}
	return t.err
}
