//go:build unix

package faults

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestJudge(t *testing.T) {
	at := func(from, to time.Duration, amount int, o outcome) call {
		c := call{amount: amount, from: from, to: to, outcome: o}
		if o.final() {
			c.charge, c.answer = "a", "201 a"
		}
		return c
	}
	once := []charge{{"a", 1, 2, 2}}
	first := at(1, 3, 1, answered)
	altered := at(4, 5, 1, replayed)
	altered.answer = "200 a"

	for name, test := range map[string]struct {
		calls   []call
		charges []charge
		want    []string
	}{
		"retries":                    {[]call{first, at(1, 3, 1, inFlight), at(4, 5, 1, replayed), at(6, 7, 2, mismatch)}, once, nil},
		"a crash, then a verdict":    {[]call{at(1, 3, 1, lost), at(4, 5, 1, inDoubt), at(6, 7, 1, replayed)}, once, nil},
		"an answer that isn't saved": {[]call{first, at(4, 5, 1, inDoubt)}, once, nil},
		"a freed key, reused":        {[]call{at(0, 1, 2, freed), first}, once, nil},
		"a refused claim lingers":    {[]call{at(1, 2, 2, refused), at(3, 4, 1, mismatch)}, nil, nil},

		"two charges":             {[]call{first}, append([]charge{{"b", 1, 3, 3}}, once...), []string{doubleCharge, notLinearizable}},
		"no charge":               {[]call{first}, nil, []string{missingCharge, notLinearizable}},
		"another's answer":        {[]call{first, at(4, 5, 2, replayed)}, once, []string{missingCharge, notLinearizable}},
		"another answer":          {[]call{first, altered}, once, []string{changedAnswer, notLinearizable}},
		"doubt after a replay":    {[]call{first, at(4, 5, 1, replayed), at(6, 7, 1, inDoubt)}, once, []string{notLinearizable}},
		"mismatch with nothing":   {[]call{at(1, 2, 1, mismatch), at(3, 4, 2, lost)}, nil, []string{notLinearizable}},
		"mismatch with itself":    {[]call{first, at(4, 5, 1, mismatch)}, once, []string{notLinearizable}},
		"replay before its cause": {[]call{at(0, 1, 1, replayed), first}, once, []string{notLinearizable}},
		"a strange status":        {[]call{at(1, 2, 1, unexpected)}, nil, []string{strangeAnswer, notLinearizable}},
	} {
		got := judge(map[string][]call{"k": test.calls}, map[string][]charge{"k": test.charges})
		assert.ElementsMatch(t, test.want, slices.Collect(maps.Keys(got)), name)
	}
}
