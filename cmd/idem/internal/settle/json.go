package settle

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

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

// readJSON calls add for each line of JSON Lines, with its mistake if it has one.
func readJSON(r *bufio.Reader, reason string, add func(Line, error)) error {
	scanner := bufio.NewScanner(r)
	scanner.Buffer(nil, protocol.MaxVerdict)
	number := 1
	for ; scanner.Scan(); number++ {
		// Files that were joined have a BOM at the start of each part.
		if text := bytes.TrimSpace(bytes.TrimPrefix(scanner.Bytes(), []byte("\ufeff"))); len(text) > 0 {
			line, err := parseLine(text, reason)
			line.Number = number
			add(line, err)
		}
	}
	if errors.Is(scanner.Err(), bufio.ErrTooLong) {
		add(Line{Number: number}, fmt.Errorf("it is over %d MiB", protocol.MaxVerdict>>20))
	}
	return scanner.Err()
}

func parseLine(text []byte, reason string) (line Line, err error) {
	var in lineJSON
	if err := json.Unmarshal(text, &in, json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true)); err != nil {
		return line, describeJSON(err)
	}
	if line.ID, err = store.ParseID(strings.TrimSpace(in.ID)); err != nil {
		return line, errBadID
	}
	if line.Fence, line.Step, line.WholeFlow = in.Fence, in.Step, in.WholeFlow; line.Fence < 0 {
		return line, errors.New("fence must not be negative")
	}
	err = line.judge(in.Verdict, reason)
	return line, err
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
