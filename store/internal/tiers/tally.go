package tiers

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Bounds of a census.
const (
	maxOldest = 200
	// Causes are free text, so all but the most common are counted as otherCauses.
	maxCauses   = 50
	otherCauses = "other causes"
	// letterOverhead is roughly what etcd takes for a dead letter, besides its text and answer.
	letterOverhead = 400
)

var ages = []struct {
	name  string
	under time.Duration
}{{"under 5 minutes", 5 * time.Minute}, {"5 minutes to 1 hour", time.Hour}, {"1 hour to 1 day", 24 * time.Hour}, {"over 1 day", 1<<63 - 1}}

// tally has what a census needs of each dead letter, in about 100 bytes.
type tally map[record.ID]tallied

type tallied struct {
	started       int64 // It is in microseconds since 1970.
	tenant, cause unique.Handle[string]
	size          int32
	// pass is the last one that found it: see hot.Follower.
	pass uint8
}

func talliedOf(r *state.Record, pass uint8) tallied {
	size := letterOverhead + len(r.Stored) + len(r.Tenant) + len(r.Endpoint) + len(r.Key) + len(r.Cause) + len(r.Route) + len(r.PendingReason) + r.Course.Bytes
	for name, value := range r.Labels {
		size += len(name) + len(value)
	}
	return tallied{r.StartedAt.UnixMicro(), unique.Make(r.Tenant), unique.Make(cmp.Or(r.Cause, "no cause given")), int32(size), pass}
}

// sum keeps the ids of the perCause oldest of each cause.
func (t tally) sum(now time.Time, perCause int) *state.Census {
	counts := map[unique.Handle[string]]int{}
	for _, letter := range t {
		counts[letter.cause]++
	}
	causes := slices.SortedFunc(maps.Keys(counts), func(a, b unique.Handle[string]) int {
		return cmp.Or(counts[b]-counts[a], strings.Compare(a.Value(), b.Value()))
	})
	causes = causes[:min(len(causes), maxCauses)]
	all, others, byCause := &cohort{keep: maxOldest}, &cohort{keep: perCause}, map[unique.Handle[string]]*cohort{}
	for _, cause := range causes {
		byCause[cause] = &cohort{keep: perCause}
	}
	census := &state.Census{At: now}
	for _, age := range ages {
		census.ByAge = append(census.ByAge, record.Group{Name: age.name})
	}
	for id, letter := range t {
		all.add(id, letter.started)
		cmp.Or(byCause[letter.cause], others).add(id, letter.started)
		for i, age := range ages {
			if now.UnixMicro()-letter.started <= age.under.Microseconds() {
				census.ByAge[i].Count++
				break
			}
		}
	}
	if census.All = all.named(""); all.count > 0 {
		census.Earliest = time.UnixMicro(all.oldest[0].started)
	}
	for _, cause := range causes {
		census.ByCause = append(census.ByCause, byCause[cause].named(cause.Value()))
	}
	if others.count > 0 {
		census.ByCause = append(census.ByCause, others.named(otherCauses))
	}
	return census
}

// usage returns the notable tenants under a quota.
func (t tally) usage(quota int64) (notable []state.Usage) {
	byTenant := map[unique.Handle[string]]*state.Usage{}
	for _, letter := range t {
		u := byTenant[letter.tenant]
		if u == nil {
			u = &state.Usage{Tenant: []byte(letter.tenant.Value())}
			byTenant[letter.tenant] = u
		}
		u.Letters, u.LetterBytes = u.Letters+1, u.LetterBytes+int64(letter.size)
	}
	for _, u := range byTenant {
		if u.Notable(quota) {
			notable = append(notable, *u)
		}
	}
	return notable
}

// cohort counts dead letters, and keeps the oldest few.
type cohort struct {
	count, keep int
	// Once trimmed is set, the first keep of oldest are in order.
	oldest  []dated
	trimmed bool
}

type dated struct {
	id      record.ID
	started int64
}

func (c *cohort) add(id record.ID, started int64) {
	if c.count++; c.trimmed && started >= c.oldest[c.keep-1].started {
		return
	}
	if c.oldest = append(c.oldest, dated{id, started}); len(c.oldest) == 2*c.keep {
		c.trim()
		c.trimmed = true
	}
}

func (c *cohort) trim() {
	slices.SortFunc(c.oldest, func(a, b dated) int { return cmp.Compare(a.started, b.started) })
	c.oldest = c.oldest[:min(len(c.oldest), c.keep)]
}

func (c *cohort) named(name string) state.Cohort {
	c.trim()
	out := state.Cohort{Group: record.Group{Name: name, Count: c.count}}
	for _, letter := range c.oldest {
		out.Oldest = append(out.Oldest, letter.id)
	}
	return out
}
