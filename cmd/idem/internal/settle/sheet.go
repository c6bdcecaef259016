package settle

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/idem/idem/store"
)

// delimiters are those that spreadsheets save, by region and by format.
const delimiters = ",;\t|"

// textLine matches a line, with any of the three line ends.
var textLine = regexp.MustCompile(`[^\r\n]*(\r+\n|\r|\n|$)`)

// heading is a sheet's row of names. Rows above it, such as a title, are passed over.
type heading struct {
	// offset and above count the bytes and the lines before it.
	offset, above int
	delimiter     rune
	names         []string
	// bareCR tells that lines end as in Excel's "Macintosh" format.
	bareCR bool
}

func newCSVReader(r io.Reader, delimiter rune) *csv.Reader {
	rows := csv.NewReader(r)
	// Trimming would take the tab of an empty cell for padding.
	rows.Comma, rows.FieldsPerRecord, rows.TrimLeadingSpace = delimiter, -1, delimiter != '\t'
	return rows
}

// findHeading goes by the two columns that every sheet has, so it never guesses a delimiter.
func findHeading(head []byte) (heading, error) {
	for above, span := range textLine.FindAllIndex(head, -1) {
		line := head[span[0]:span[1]]
		if anyID.Match(line) {
			break // A verdict above the heading must not be passed over in silence.
		}
		for _, delimiter := range delimiters {
			names, _ := newCSVReader(bytes.NewReader(line), delimiter).Read() // With a mistake, the line is no heading.
			for i, name := range names {
				names[i] = word(name)
			}
			if slices.Contains(names, "id") && slices.Contains(names, "outcome") {
				return heading{span[0], above, delimiter, names, bytes.HasSuffix(line, []byte("\r"))}, nil
			}
		}
	}
	if bytes.HasPrefix(head, []byte("PK\x03\x04")) || bytes.HasPrefix(head, []byte("\xd0\xcf\x11\xe0")) {
		return heading{}, fmt.Errorf("%w: it is a workbook: save it as CSV UTF-8", store.ErrInvalid)
	}
	return heading{}, fmt.Errorf("%w: line 1: a CSV file starts with a heading that has the columns id and outcome, as from `idem keys list -o csv`", store.ErrInvalid)
}

// readSheet calls add for each row of a CSV file, with its mistake if it has one.
func readSheet(r *bufio.Reader, reason string, add func(Line, error)) error {
	head, _ := r.Peek(r.Buffered()) // It asks for no more than is there.
	h, err := findHeading(head)
	if err != nil {
		return err
	}
	_, _ = r.Discard(h.offset)
	var text io.Reader = r
	if h.bareCR {
		text = transform.NewReader(r, runes.Map(func(c rune) rune {
			if c == '\r' {
				return '\n'
			}
			return c
		}))
	}
	rows := newCSVReader(text, h.delimiter)
	for _, err = rows.Read(); err == nil; {
		var cells []string
		if cells, err = rows.Read(); err != nil {
			break
		}
		if row := (row{h.names, cells}); !row.isNote() {
			line, err := row.parse(reason)
			number, _ := rows.FieldPos(0)
			line.Number = h.above + number
			add(line, err)
		}
	}
	if quote, ok := errors.AsType[*csv.ParseError](err); ok {
		add(Line{Number: h.above + quote.StartLine}, errors.New(`a quote is out of place: put a cell that has one in quotes, and write it as ""`))
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}
