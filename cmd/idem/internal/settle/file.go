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

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

const (
	// MaxFile bounds a verdict file, which is checked whole before anything changes.
	MaxFile = 256 << 20
	// maxBadLines is how many bad lines an error names.
	maxBadLines = 10
)

// Line is one verdict of a file.
type Line struct {
	Number int
	ID     store.ID
	// Fence is 0 if the line names no attempt.
	Fence   int64
	Verdict store.Verdict
	// Step and WholeFlow are those of store.Resolution.
	Step      string
	WholeFlow bool
}

func (l *Line) resolution() store.Resolution {
	return store.Resolution{Verdict: l.Verdict, Close: l.Verdict.Outcome == store.Unknown, Step: l.Step, WholeFlow: l.WholeFlow}
}

// lineJSON is a reconciler's question and its answer in one object. Other members are
// refused: with a misspelt "fence", the verdict would apply to whichever attempt is in
// doubt.
type lineJSON struct {
	ID        string `json:"id"`
	Fence     int64  `json:"fence"`
	Step      string `json:"step"`
	WholeFlow bool   `json:"whole_flow"`
	protocol.Verdict
	// For the reader of the file.
	Key       string `json:"key"`
	Tenant    string `json:"tenant"`
	Endpoint  string `json:"endpoint"`
	StartedAt string `json:"started_at"`
	Cause     string `json:"cause"`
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

// Read reads JSON Lines of verdicts. reason is for the lines that give none.
func Read(r io.Reader, reason string) (lines []Line, err error) {
	var bad badLines
	lineOf := map[store.ID]int{}
	scanner := bufio.NewScanner(http.MaxBytesReader(nil, io.NopCloser(r), MaxFile))
	scanner.Buffer(nil, protocol.MaxVerdict)
	number := 0
	for scanner.Scan() {
		number++
		// Files that were joined have a BOM at the start of each part.
		text := bytes.TrimSpace(bytes.TrimPrefix(scanner.Bytes(), []byte("\ufeff")))
		if len(text) == 0 {
			continue
		}
		line, err := parseLine(text, reason)
		if earlier := lineOf[line.ID]; err == nil && earlier > 0 {
			err = fmt.Errorf("its id is also on line %d", earlier)
		}
		if err != nil {
			bad.add(number, err)
			continue
		}
		line.Number, lineOf[line.ID] = number, number
		lines = append(lines, line)
	}
	err = scanner.Err()
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return nil, fmt.Errorf("%w: the file is over %d MiB: split it", store.ErrInvalid, MaxFile>>20)
	}
	if errors.Is(err, bufio.ErrTooLong) {
		bad.add(number+1, fmt.Errorf("it is over %d MiB", protocol.MaxVerdict>>20))
	}
	if err = cmp.Or(bad.err(), err); err == nil && len(lines) == 0 {
		err = fmt.Errorf("%w: it has no verdict", store.ErrInvalid)
	}
	return lines, err
}

func parseLine(text []byte, reason string) (line Line, err error) {
	var in lineJSON
	if err := json.Unmarshal(text, &in, json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true)); err != nil {
		return line, describeJSON(err)
	}
	if line.ID, err = store.ParseID(strings.TrimSpace(in.ID)); err != nil {
		return line, errors.New("id must be the 64 hex digits that `idem keys list` shows")
	}
	in.Reason = cmp.Or(strings.TrimSpace(in.Reason), reason)
	if line.Verdict, err = in.Parse(); err != nil {
		return line, err
	}
	line.Fence, line.Step, line.WholeFlow = in.Fence, in.Step, in.WholeFlow
	switch v := line.Verdict; {
	case line.Fence < 0:
		return line, errors.New("fence must not be negative")
	case v.Outcome == store.Unknown: // It changes nothing.
		return line, nil
	case v.Reason == "":
		return line, errors.New("it has no reason: add one, or pass --reason for all such lines")
	}
	return line, store.Resolution{Verdict: line.Verdict}.Check()
}

// describeJSON quotes no value, which might be part of a body.
func describeJSON(err error) error {
	meaning, ok := errors.AsType[*json.SemanticError](err)
	switch {
	case errors.Is(err, jsontext.ErrDuplicateName):
		return errors.New("a member is repeated")
	case !ok || meaning.JSONPointer == "":
		return errors.New("it is not one JSON object in UTF-8 (`jq -c '.[]'` turns an array into such lines)")
	case errors.Is(err, json.ErrUnknownName):
		return fmt.Errorf("the member %.64q is unknown", meaning.JSONPointer.LastToken())
	}
	return fmt.Errorf("the member %.64q has the wrong type: fence and status are whole numbers, headers an object, whole_flow true or false, and the rest strings", meaning.JSONPointer.LastToken())
}
