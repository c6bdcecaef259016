package settle

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// columns are those that a verdict is read from. Any other is ignored.
var columns = []string{"id", "outcome", "fence", "status", "body", "reason", "step", "whole_flow"}

var anyID = regexp.MustCompile(`[0-9a-fA-F]{64}`)

// row is one row of a sheet, under the heading's names.
type row struct{ names, cells []string }

// cell is marked if it had show.TextMark, so that no spreadsheet has taken it for a number.
type cell struct {
	text   string
	marked bool
}

func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
}

// word folds the spellings of a name or an outcome, such as "No effect", into one.
func word(text string) string {
	return strings.ToLower(strings.Join(strings.Fields(trim(text)), "_"))
}

// isNote reports whether the row is empty, a total, or the heading once more.
func (r row) isNote() bool {
	for i, text := range r.cells {
		if anyID.MatchString(text) || i < len(r.names) && r.names[i] == "outcome" && word(text) != "" && word(text) != "outcome" {
			return false
		}
	}
	return true
}

// read returns the cells that count. A column may be there twice, if its cells don't disagree.
func (r row) read() (map[string]cell, error) {
	cells := map[string]cell{}
	for i, text := range r.cells {
		var c cell
		switch c.text, c.marked = strings.CutPrefix(trim(text), show.TextMark); {
		case c.text == "":
		case i >= len(r.names):
			return nil, errors.New("it has more cells than the heading: put a cell that has the delimiter in quotes")
		case !slices.Contains(columns, r.names[i]):
		case strings.ContainsRune(c.text, utf8.RuneError):
			return nil, fmt.Errorf("its %s is not UTF-8: save the file as CSV UTF-8", r.names[i])
		case cells[r.names[i]].text != "" && cells[r.names[i]].text != c.text:
			return nil, fmt.Errorf("two columns are named %s, and they differ", r.names[i])
		default:
			cells[r.names[i]] = c
		}
	}
	return cells, nil
}

func (r row) parse(reason string) (line Line, err error) {
	cells, err := r.read()
	if err != nil {
		return line, err
	}
	if line.ID, err = store.ParseID(cells["id"].text); err != nil {
		return line, errBadID
	}
	if line.Blank = cells["outcome"].text == ""; line.Blank {
		return line, nil
	}
	if line.Fence, line.Rounding, err = parseFence(cells["fence"]); err != nil {
		return line, err
	}
	whole := word(cells["whole_flow"].text)
	if line.Step, line.WholeFlow = cells["step"].text, whole == "true" || whole == "yes"; !line.WholeFlow && !slices.Contains([]string{"", "false", "no"}, whole) {
		return line, errors.New("whole_flow must be true, false or empty")
	}
	verdict, err := verdictOf(cells)
	if err == nil {
		err = line.judge(verdict, reason)
	}
	return line, err
}

func verdictOf(cells map[string]cell) (protocol.Verdict, error) {
	v, body := protocol.Verdict{Outcome: word(cells["outcome"].text), Reason: cells["reason"].text}, cells["body"].text
	outcome, err := protocol.ParseOutcome(v.Outcome)
	status, _, isNumber := parseWhole(cells["status"].text)
	switch {
	case err != nil:
		return v, fmt.Errorf("the outcome %.32q is none of executed, no_effect and pending", cells["outcome"].text)
	case outcome == store.Unknown:
		return v, nil
	case cells["status"].text != "" && (!isNumber || status < 200 || status > 599):
		return v, errors.New("status must be a number from 200 to 599")
	case outcome == store.NoEffect && body != "":
		return v, errors.New("the outcome no_effect contradicts its body, which only executed has")
	case outcome == store.Executed && status == 0:
		return v, errors.New("executed needs the status that retries will get, such as 201, in the column status")
	case outcome == store.Executed && status >= http.StatusInternalServerError:
		return v, fmt.Errorf("the status %d would tell every retry that the payment failed: give the answer that it should have had, or settle this one by its ID", status)
	case json.Valid([]byte(body)):
		v.Headers = map[string]protocol.Values{"Content-Type": {"application/json"}}
	case strings.IndexAny(body, "{[") == 0:
		return v, errors.New("its body starts like JSON and is not valid: look for curly quotes")
	}
	v.Status, v.Body = int(status), &body
	return v, nil
}
