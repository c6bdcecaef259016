package config

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/pflag"
)

// Error is a mistake in the settings.
type Error struct {
	// Where is "--wait", "IDEM_WAIT" or "idem.yaml:12: wait". It may be empty.
	Where string
	Err   error
}

func (e *Error) Error() string {
	if e.Where == "" {
		return e.Err.Error()
	}
	return e.Where + ": " + e.Err.Error()
}

func (e *Error) Unwrap() error { return e.Err }

// section is a set of settings, with where each was given: the top level or a route.
type section struct {
	flags   *pflag.FlagSet
	origins map[string]string
	// start is where a route begins, to blame for what it lacks.
	start string
	// The top level also notes, for Plan.Reread, the settings as the flags alone left them, and
	// how many keys the file had.
	flagged     *Settings
	fileEntries int
}

func newSection() section {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SortFlags = false
	return section{flags: flags, origins: map[string]string{}}
}

// Given reports whether a setting was given at all.
func (s *section) Given(name string) bool { return s.origins[name] != "" }

// Blame ties an error to the place where a setting was given. It passes nil through.
func (s *section) Blame(name string, err error) error {
	if err == nil {
		return nil
	}
	if _, placed := errors.AsType[*Error](err); placed {
		return err
	}
	return &Error{s.where(name), err}
}

func (s *section) where(name string) string {
	if !s.Given(name) && s.start != "" {
		return s.start + ": " + name
	}
	return cmp.Or(s.origins[name], "--"+name)
}

// require blames a setting unless ok.
func (s *section) require(ok bool, name, message string) error {
	if ok {
		return nil
	}
	return s.Blame(name, errors.New(message))
}

// needs refuses settings that would be ignored for lack of another.
func (s *section) needs(other string, names ...string) error {
	for _, name := range names {
		if s.active(name) && !s.active(other) {
			return s.Blame(name, fmt.Errorf("it needs --%s too", other))
		}
	}
	return nil
}

// active is Given, except for a switch that is off or a text that is empty.
func (s *section) active(name string) bool {
	v := s.flags.Lookup(name).Value
	_, isList := v.(appender)
	return s.Given(name) && (isList || v.String() != "" && (v.Type() != "bool" || v.String() == "true"))
}
