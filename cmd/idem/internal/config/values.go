package config

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/common/model"
	"github.com/spf13/pflag"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

// holder gives a value itself, whose String may be rounded or empty.
type holder interface{ held() any }

// value is a pflag.Value for any type that can be parsed and printed.
type value[T any] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
	format func(T) string
}

func (v *value[T]) Type() string   { return v.kind }
func (v *value[T]) String() string { return v.format(*v.target) }

func (v *value[T]) held() any { return *v.target }

func (v *value[T]) Set(text string) error {
	parsed, err := v.parse(strings.TrimSpace(text))
	if err == nil {
		*v.target = parsed
	}
	return err
}

// list is a value whose items come with a separator between them, in repeated flags, or
// as a YAML sequence.
type list[T any] struct {
	target          *[]T
	kind, separator string
	parse           func(string) (T, error)
}

// appender takes one item of a YAML sequence as it stands, commas and all.
type appender interface{ Append(string) error }

func (l *list[T]) Type() string   { return l.kind }
func (l *list[T]) String() string { return "" }

func (l *list[T]) held() any { return *l.target }

func (l *list[T]) Set(text string) error {
	for item := range strings.SplitSeq(text, l.separator) {
		if err := l.Append(item); err != nil {
			return err
		}
	}
	return nil
}

func (l *list[T]) Append(item string) error {
	if item = strings.TrimSpace(item); item == "" {
		return nil
	}
	parsed, err := l.parse(item)
	if err == nil {
		*l.target = append(*l.target, parsed)
	}
	return err
}

// mapping is a value whose items have names, as in a YAML mapping.
type mapping struct {
	target *map[string]string
	kind   string
}

func named(target *map[string]string, kind string) pflag.Value { return &mapping{target, kind} }

func (m *mapping) Type() string   { return m.kind }
func (m *mapping) String() string { return "" }

func (m *mapping) Set(string) error { return fmt.Errorf("it takes lines of '%s'", m.kind) }

// The kinds of text that a config file gives relative to its own directory.
const (
	kindFile   = "FILE"
	kindDir    = "DIR"
	kindLedger = "[NAME=]DATABASE"
)

func verbatim(text string) (string, error) { return text, nil }

// Text is a string that help shows as kind, such as URL.
func Text(target *string, kind string) pflag.Value {
	return &value[string]{target, kind, verbatim, func(s string) string { return s }}
}

func texts(target *[]string, kind string) pflag.Value {
	return &list[string]{target, kind, ",", verbatim}
}

// Choice is one of the options, in any letter case.
func Choice(target *string, kind string, options ...string) pflag.Value {
	return &value[string]{target, kind, func(text string) (string, error) {
		if text = strings.ToLower(text); !slices.Contains(options, text) {
			return "", fmt.Errorf("use one of %s", strings.Join(options, ", "))
		}
		return text, nil
	}, func(s string) string { return s }}
}

// Address is one to listen on.
func Address(target *string) pflag.Value {
	return &value[string]{target, "HOST:PORT", func(text string) (string, error) {
		_, port, _ := net.SplitHostPort(text)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return "", errors.New("write it like 127.0.0.1:8080, or :8080 for every interface")
		}
		return text, nil
	}, func(s string) string { return s }}
}

// parseDuration reads Go's durations, and whole days and weeks too.
func parseDuration(text string) (time.Duration, error) {
	// Upper case is allowed but for a last M, which people also write for months.
	if !strings.HasSuffix(text, "M") {
		text = strings.ToLower(text)
	}
	if d, err := time.ParseDuration(text); err == nil {
		return d, nil
	}
	d, err := model.ParseDuration(text)
	if err != nil {
		return 0, errors.New("write a duration with its unit, like 500ms, 90s, 10m, 36h or 7d")
	}
	return time.Duration(d), nil
}

// Duration is a duration no shorter than least.
func Duration(target *time.Duration, least time.Duration) pflag.Value {
	return &value[time.Duration]{target, "DURATION", func(text string) (time.Duration, error) {
		d, err := parseDuration(text)
		if err == nil && d < least {
			err = fmt.Errorf("it must be at least %s", least)
		}
		return d, err
	}, func(d time.Duration) string {
		if d == 0 {
			return "0"
		}
		return strings.Replace(model.Duration(d).String(), "1w", "7d", 1)
	}}
}

// Size is a number of bytes from least to most.
func Size(target *int64, least, most uint64) pflag.Value {
	return &value[int64]{target, "SIZE", func(text string) (int64, error) {
		n, err := humanize.ParseBytes(text)
		// The library drops commas, and would read 1,5MiB as 15 MiB.
		if err != nil || strings.Contains(text, ",") {
			return 0, errors.New("write a size like 65536, 512KiB, 1.5MiB or 2GiB")
		}
		if n < least || n > most {
			return 0, fmt.Errorf("it must be from %s to %s", humanize.IBytes(least), humanize.IBytes(most))
		}
		return int64(n), nil
	}, func(n int64) string {
		if n == 0 {
			return "0"
		}
		return strings.NewReplacer(".0 ", "", " ", "").Replace(humanize.IBytes(uint64(n)))
	}}
}

// Count is a whole number no less than least.
func Count(target *int, least int) pflag.Value {
	return &value[int]{target, "N", func(text string) (int, error) {
		n, err := strconv.ParseInt(text, 10, 32)
		if err != nil || int(n) < least {
			return 0, fmt.Errorf("use a whole number from %d", least)
		}
		return int(n), nil
	}, strconv.Itoa}
}

// Rate is a number of events a second.
func Rate(target *float64) pflag.Value {
	return &value[float64]{target, "N", func(text string) (float64, error) {
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) || n < 0.01 {
			return 0, errors.New("use a number from 0.01")
		}
		return n, nil
	}, func(n float64) string { return strconv.FormatFloat(n, 'g', -1, 64) }}
}

func boolean(target *bool) pflag.Value {
	return &value[bool]{target, "bool", func(text string) (bool, error) {
		switch strings.ToLower(text) {
		case "true", "yes", "on", "1":
			return true, nil
		case "false", "no", "off", "0":
			return false, nil
		}
		return false, errors.New("use true or false")
	}, strconv.FormatBool}
}

func level(target *slog.Level) pflag.Value {
	return &value[slog.Level]{target, "LEVEL", func(text string) (l slog.Level, err error) {
		if l.UnmarshalText([]byte(text)) != nil {
			err = errors.New("use one of debug, info, warn, error")
		}
		return l, err
	}, func(l slog.Level) string { return strings.ToLower(l.String()) }}
}

func networks(target *[]netip.Prefix) pflag.Value {
	return &list[netip.Prefix]{target, "NETWORKS", ",", func(text string) (netip.Prefix, error) {
		if addr, err := netip.ParseAddr(text); err == nil {
			return addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return prefix, fmt.Errorf("%q is not an address or network, like 10.0.0.7 or 10.0.0.0/8", text)
		}
		return prefix.Masked(), nil
	}}
}

func statuses(target *[]int) pflag.Value {
	return &list[int]{target, "STATUSES", ",", func(text string) (int, error) {
		status, err := strconv.Atoi(text)
		if err != nil {
			return 0, fmt.Errorf("%q is not a status: list each one by its number", text)
		}
		return status, nil
	}}
}

// Moment is a duration before now, a day in UTC, or a time in RFC 3339.
func Moment(target *time.Time) pflag.Value {
	return &value[time.Time]{target, "TIME", func(text string) (time.Time, error) {
		if ago, err := parseDuration(text); err == nil && ago >= 0 {
			return time.Now().Add(-ago), nil
		}
		for _, layout := range []string{time.RFC3339, time.DateOnly} {
			if t, err := time.Parse(layout, strings.Replace(strings.ToUpper(text), " ", "T", 1)); err == nil {
				return t, nil
			}
		}
		return time.Time{}, errors.New("write a time ago like 2h or 7d, a day like 2026-03-31, or a time with its zone like 2026-03-31T14:00:00Z")
	}, show.Time}
}

// State is a record's state.
func State(target *store.State) pflag.Value {
	return &value[store.State]{target, "STATE", store.ParseState, store.State.String}
}

// Label is NAME=VALUE.
func Label(target *store.Label) pflag.Value {
	return Once(&value[store.Label]{target, "NAME=VALUE", record.ParseLabel, func(l store.Label) string {
		return strings.TrimPrefix(l.String(), "=")
	}})
}

type once struct {
	pflag.Value
	given bool
}

// Once refuses a second value, for a flag whose user might expect both to count.
func Once(v pflag.Value) pflag.Value { return &once{Value: v} }

func (o *once) Set(text string) error {
	if o.given {
		return errors.New("it takes one value: run the command once for each")
	}
	o.given = true
	return o.Value.Set(text)
}
