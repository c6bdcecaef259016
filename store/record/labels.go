package record

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// Bounds of a record's labels.
const (
	MaxLabels     = 8
	MaxLabelValue = 256
)

// Labels say what a record is about in its users' terms, such as an order's number. Records
// can be found by them. They are not encrypted. Labels are shared, and must not be changed.
type Labels map[string]string

// Label is one label, to look for.
type Label struct{ Name, Value string }

var labelName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,47}$`)

// CheckLabelName returns why a label can't have a name.
func CheckLabelName(name string) error {
	if !labelName.MatchString(name) {
		return fmt.Errorf("%w: %q can't name a label: use 1 to 48 letters, digits, '_', '.' or '-', starting with a letter or digit", ErrInvalid, name)
	}
	return nil
}

func storable(name, value string) bool {
	return value != "" && len(value) <= MaxLabelValue && utf8.ValidString(value) && !strings.ContainsFunc(value, unicode.IsControl) && labelName.MatchString(name)
}

// ParseLabel reads NAME=VALUE.
func ParseLabel(text string) (Label, error) {
	name, value, _ := strings.Cut(text, "=")
	l := Label{strings.TrimSpace(name), strings.TrimSpace(value)}
	if !storable(l.Name, l.Value) {
		return l, fmt.Errorf("%w: %q is no label: write NAME=VALUE, such as order=1042, with a value of up to %d bytes", ErrInvalid, text, MaxLabelValue)
	}
	return l, nil
}

func (l Label) String() string { return l.Name + "=" + l.Value }

// Sorted returns the labels in the order of their names.
func (l Labels) Sorted() (sorted []Label) {
	if len(l) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(l)) {
		sorted = append(sorted, Label{name, l[name]})
	}
	return sorted
}

// With returns l with those of more whose names are new, as far as there is room. It leaves
// out a value that is empty, too long or not plain text, since no label is worth refusing a payment.
func (l Labels) With(more Labels) Labels {
	if len(more) == 0 {
		return l
	}
	all := maps.Clone(l)
	for _, label := range more.Sorted() {
		if value := strings.TrimSpace(label.Value); len(all) < MaxLabels && all[label.Name] == "" && storable(label.Name, value) {
			if all == nil {
				all = Labels{}
			}
			all[label.Name] = value
		}
	}
	return all
}

// Labeller gathers the labels that running work gives. It is safe for concurrent use.
type Labeller struct {
	mu     sync.Mutex
	labels Labels
}

// Labels returns those that have been given so far.
func (l *Labeller) Labels() Labels {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.labels
}

// AddLabel labels the record of the attempt that ctx belongs to, as Labels.With does. The label
// is stored with the attempt's outcome, also if that is unknown. Outside an attempt it does nothing.
func AddLabel(ctx context.Context, name, value string) {
	if attempt, _ := AttemptFrom(ctx); attempt.Labeller != nil {
		l := attempt.Labeller
		l.mu.Lock()
		defer l.mu.Unlock()
		l.labels = l.labels.With(Labels{name: value})
	}
}
