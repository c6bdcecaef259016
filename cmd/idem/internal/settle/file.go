package settle

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

const (
	// maxFile bounds a verdict file, which is checked whole before anything changes.
	maxFile = 256 << 20
	// maxHead is how much of a file may come before the end of its heading.
	maxHead = 64 << 10
	// maxBadLines is how many bad lines an error names.
	maxBadLines = 10
)

// Line is one verdict of a file.
type Line struct {
	Number int
	ID     store.ID
	// Fence is 0 if the line names no attempt. If Rounding is set, a spreadsheet may have
	// changed it by less than that.
	Fence, Rounding int64
	Verdict         store.Verdict
	// Blank is set for a row whose outcome has not been filled in. It is never closed.
	Blank bool
	// Step and WholeFlow are those of store.Resolution.
	Step      string
	WholeFlow bool
}

func (l *Line) resolution() store.Resolution {
	return store.Resolution{Verdict: l.Verdict, Close: l.Verdict.Outcome == store.Unknown, Step: l.Step, WholeFlow: l.WholeFlow}
}

// badLines collects the mistakes of a file.
type badLines struct {
	first []string
	count int
}

func (b *badLines) add(number int, err error) {
	if b.count++; b.count <= maxBadLines {
		b.first = append(b.first, fmt.Sprintf("line %d: %v", number, err))
	}
}

func (b *badLines) err() error {
	if b.count == 0 {
		return nil
	}
	text := strings.Join(b.first, "; ")
	if b.count > maxBadLines {
		text += fmt.Sprintf("; and %d more bad lines", b.count-maxBadLines)
	}
	return fmt.Errorf("%w: %s; nothing was changed", store.ErrInvalid, text)
}

// Read reads verdicts, as JSON Lines or as CSV. reason is for the lines that give none.
func Read(r io.Reader, reason string) (lines []Line, err error) {
	limited := http.MaxBytesReader(nil, io.NopCloser(r), maxFile)
	text := bufio.NewReaderSize(transform.NewReader(limited, unicode.BOMOverride(transform.Nop)), maxHead)
	head, err := text.Peek(maxHead)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	read := readSheet
	if start := bytes.TrimSpace(head); len(start) == 0 || start[0] == '{' || start[0] == '[' {
		read = readJSON
	}
	var bad badLines
	lineOf := map[store.ID]int{}
	err = read(text, reason, func(line Line, err error) {
		if earlier := lineOf[line.ID]; err == nil && earlier > 0 {
			err = fmt.Errorf("its id is also on line %d", earlier)
		}
		if err != nil {
			bad.add(line.Number, err)
			return
		}
		lines, lineOf[line.ID] = append(lines, line), line.Number
	})
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return nil, fmt.Errorf("%w: the file is over %d MiB: split it", store.ErrInvalid, maxFile>>20)
	}
	if err = cmp.Or(bad.err(), err); err == nil && len(lines) == 0 {
		err = fmt.Errorf("%w: it has no verdict", store.ErrInvalid)
	}
	return lines, err
}

// judge gives the line its verdict, if the store would take that.
func (l *Line) judge(v protocol.Verdict, reason string) (err error) {
	v.Reason = cmp.Or(strings.TrimSpace(v.Reason), reason)
	switch l.Verdict, err = v.Parse(); {
	case err != nil, l.Verdict.Outcome == store.Unknown: // A pending line changes nothing.
		return err
	case v.Reason == "":
		return errors.New("it has no reason: add one, or pass --reason for all such lines")
	}
	return store.Resolution{Verdict: l.Verdict}.Check()
}

var errBadID = errors.New("id must be the 64 hex digits that `idem keys list` shows")
