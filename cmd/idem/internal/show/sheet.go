package show

import (
	"cmp"
	"encoding/csv"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/idem/idem/store"
)

const (
	// sheetPage is how many rows are held back to learn the labels' names.
	sheetPage = 5000
	// maxLabelColumns bounds a sheet's width, since callers of the key API choose the names.
	maxLabelColumns = 32
)

// TextMark starts a cell that a spreadsheet would not keep as it is.
const TextMark = "'"

// Sheet prints CSV for a spreadsheet, in bounded memory. Its last columns are labels: all of a
// row's in one, and then one for each name that its first page has.
type Sheet struct {
	out     *csv.Writer
	heading []string
	held    []sheetRow
	names   []string
	begun   bool
}

type sheetRow struct {
	cells  []string
	labels store.Labels
}

// NewSheet returns a sheet whose rows have a cell for each column of the heading.
func NewSheet(out io.Writer, heading ...string) *Sheet {
	return &Sheet{out: csv.NewWriter(out), heading: heading}
}

// Row adds a row.
func (s *Sheet) Row(labels store.Labels, cells ...string) error {
	if s.held = append(s.held, sheetRow{cells, labels}); len(s.held) < sheetPage {
		return nil
	}
	return s.Flush()
}

// Flush prints the rows that are held back.
func (s *Sheet) Flush() (err error) {
	if !s.begun {
		s.begun, err = true, s.begin()
	}
	for _, row := range s.held {
		cells := append(slices.Clone(row.cells), Labels(row.labels))
		for _, name := range s.names {
			cells = append(cells, row.labels[name])
		}
		for i, text := range cells {
			cells[i] = Cell(text)
		}
		err = cmp.Or(err, s.out.Write(cells))
	}
	s.held = s.held[:0]
	s.out.Flush()
	return cmp.Or(err, s.out.Error())
}

func (s *Sheet) begin() error {
	seen := store.Labels{}
	for _, row := range s.held {
		maps.Copy(seen, row.labels)
	}
	s.names = slices.Sorted(maps.Keys(seen))[:min(len(seen), maxLabelColumns)]
	heading := append(slices.Clone(s.heading), "labels")
	for _, name := range s.names {
		heading = append(heading, "label:"+name)
	}
	heading[0] = "\ufeff" + heading[0] // Without a BOM, Excel does not read the file as UTF-8.
	return s.out.Write(heading)
}

var (
	// Excel writes a whole number of up to 11 digits back as it read it.
	shortNumber = regexp.MustCompile(`^(0|[1-9][0-9]{0,10})$`)
	// converted matches what may be read as a number, an amount, a date or a time, if it has a digit.
	converted = regexp.MustCompile(`(?i)^(\PL|e|[ap]m?|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b|jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)+$`)
	// Where the semicolon parts columns, a spreadsheet starts a new cell at each, in quotes too.
	laterFormula = regexp.MustCompile(`;([ "]*[=+\-@＝＋－＠])`)
)

// Cell returns text as a spreadsheet keeps it: what would become a formula, a truth value, a date
// or another number gets TextMark. So does a text that starts with the mark, which a reader can
// therefore always take off.
func Cell(text string) string {
	text = laterFormula.ReplaceAllString(Escape(text), ";"+TextMark+"$1")
	switch {
	case strings.IndexAny(text, " =+-@#＝＋－＠"+TextMark) == 0, strings.EqualFold(text, "true"), strings.EqualFold(text, "false"),
		!shortNumber.MatchString(text) && strings.ContainsFunc(text, unicode.IsDigit) && converted.MatchString(text):
		return TextMark + text
	}
	return text
}

// Labels returns NAME=VALUE for each. A value that could pass for two labels is quoted.
func Labels(labels store.Labels) string {
	var parts []string
	for _, label := range labels.Sorted() {
		if strings.ContainsAny(label.Value, ` "`) {
			label.Value = strconv.Quote(label.Value)
		}
		parts = append(parts, label.String())
	}
	return strings.Join(parts, " ")
}
