// Package findings logs what Observe mode finds, by route and caller. Callers choose much of
// what it is told, so it bounds its memory and its lines, and leaves out what may be secret.
package findings

import (
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// maxFindings bounds those that are remembered.
	maxFindings = 10_000
	// repeatAfter is the least time between two lines for one finding.
	repeatAfter = 10 * time.Minute
	// All findings together get a burst of lines, and then one a second.
	burst = 200

	maxSegments = 8
	maxWord     = 32
	maxTenant   = 256
)

// Source is where a request went, and who sent it.
type Source struct{ Route, Request, Tenant, Client string }

var (
	// word matches a path's fixed parts, such as "v1", "payment_intents" and "paymentMethods".
	word = regexp.MustCompile(`^(v\d{1,3}|[A-Za-z][a-z]{1,14}([-_.A-Z][a-z]{2,14}){0,3})$`)
	// product matches the start of a User-Agent, as in "Stripe/v1" or "okhttp/4.12.0".
	product = regexp.MustCompile(`^([A-Za-z][A-Za-z.-]{0,31})(/v?\d[\d.]{0,15}|$|[/ ])`)
)

// SourceOf describes a request. Of its path only plain words are kept, since the rest are ids
// or tokens, and of its headers only the name and version of the client. tenant may be empty.
func SourceOf(r *http.Request, route, tenant string) Source {
	segments := strings.SplitN(strings.Trim(r.URL.Path, "/"), "/", maxSegments+1)
	for i, segment := range segments {
		if segment != "" && (len(segment) > maxWord || !word.MatchString(segment)) {
			segments[i] = "*"
		}
	}
	return Source{
		Route: route, Request: strings.ToUpper(r.Method) + " /" + strings.Join(segments, "/"),
		// Cloned, so that a finding keeps no whole header alive.
		Tenant: strings.Clone(tenant[:min(len(tenant), maxTenant)]),
		Client: strings.Clone(strings.TrimRight(product.FindString(r.UserAgent()), "/ ")),
	}
}

type finding struct {
	Source
	message, cause string
}

type tally struct {
	unlogged int
	logged   time.Time
}

// Log has the findings so far. The zero value is ready for use.
type Log struct {
	mu      sync.Mutex
	tallies map[finding]tally
	lines   *rate.Limiter
}

// Note logs a finding when it is new, and now and then while it recurs. Each line has the number
// of requests since the last.
func (l *Log) Note(to *slog.Logger, message, cause string, from Source) {
	if requests := l.count(finding{from, message, cause}, time.Now()); requests > 0 {
		to.Warn(message, "route", from.Route, "request", from.Request, "tenant", from.Tenant, "client", from.Client, "cause", cause, "requests", requests)
	}
}

// count returns 0 unless a line is due.
func (l *Log) count(f finding, now time.Time) (requests int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tallies == nil {
		l.tallies, l.lines = map[finding]tally{}, rate.NewLimiter(1, burst)
	}
	t, known := l.tallies[f]
	if !known && len(l.tallies) == maxFindings {
		// Any can make room: at worst it is logged again early.
		for other := range l.tallies {
			delete(l.tallies, other)
			break
		}
	}
	if t.unlogged++; now.Sub(t.logged) >= repeatAfter && l.lines.AllowN(now, 1) {
		requests, t = t.unlogged, tally{logged: now}
	}
	l.tallies[f] = t
	return requests
}
