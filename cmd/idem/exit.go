package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/dial"
	"github.com/idem/idem/store/embedded"
)

const (
	exitDone = iota
	exitFailed
	exitUsage
	exitNotFound
)

func usagef(format string, args ...any) error {
	return &config.Error{Err: fmt.Errorf(format, args...)}
}

// exitCode is the one place that maps errors to exit codes. A store that is missing
// or can't be read has failed: only a store that answered says "not found".
func exitCode(err error) int {
	is := func(kind error) bool { return errors.Is(err, kind) }
	_, mistake := errors.AsType[*config.Error](err)
	switch {
	case err == nil:
		return exitDone
	case mistake || slices.ContainsFunc([]error{store.ErrInvalid, embedded.ErrConfig, dial.ErrConfig}, is):
		return exitUsage
	case is(store.ErrNotFound):
		return exitNotFound
	}
	return exitFailed
}

// credentials matches the password of a URL that ended up where a path was expected.
var credentials = regexp.MustCompile(`(?i)(:/+[^\s:/@]*:)\S*@|(password=)[^\s&]+`)

// explain returns an error as one line that is safe to print.
func explain(err error) string {
	text := config.Advise(err)
	if errors.Is(err, context.Canceled) {
		text = "interrupted: " + text
	}
	text = strings.NewReplacer(":\n\t", ": ", "\n\t", "; ", "\n", "; ", store.ErrInvalid.Error()+": ", "").Replace(text)
	return show.Escape(credentials.ReplaceAllString(text, "$1$2***"))
}
