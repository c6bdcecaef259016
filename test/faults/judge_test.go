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
	private, rotated := first, at(4, 5, 1, replayed)
	private.private, rotated.credential = true, 1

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
		"a cancel wins":              {[]call{at(1, 3, giveUp, cancelled), at(1, 3, 1, cancelled), at(4, 5, 2, cancelled)}, nil, nil},
		"a cancel wins unheard":      {[]call{at(0, 1, giveUp, lost), at(4, 5, 1, cancelled)}, nil, nil},
		"a freed key, cancelled":     {[]call{at(0, 1, 1, inDoubt), at(2, 3, giveUp, inDoubt), at(4, 5, giveUp, cancelled)}, nil, nil},
		"a cancel loses":             {[]call{first, at(1, 2, giveUp, inFlight), at(4, 5, giveUp, tooLate)}, once, nil},
		"a rotated credential":       {[]call{private, at(4, 5, 1, twin), at(6, 7, 1, replayed)}, once, nil},
		"one tenant's credentials":   {[]call{first, rotated}, once, nil},

		"two charges":             {[]call{first}, append([]charge{{"b", 1, 3, 3}}, once...), []string{doubleCharge, notLinearizable}},
		"no charge":               {[]call{first}, nil, []string{missingCharge, notLinearizable}},
		"another's answer":        {[]call{first, at(4, 5, 2, replayed)}, once, []string{missingCharge, notLinearizable}},
		"another answer":          {[]call{first, altered}, once, []string{changedAnswer, notLinearizable}},
		"doubt after a replay":    {[]call{first, at(4, 5, 1, replayed), at(6, 7, 1, inDoubt)}, once, []string{notLinearizable}},
		"mismatch with nothing":   {[]call{at(1, 2, 1, mismatch), at(3, 4, 2, lost)}, nil, []string{notLinearizable}},
		"mismatch with itself":    {[]call{first, at(4, 5, 1, mismatch)}, once, []string{notLinearizable}},
		"replay before its cause": {[]call{at(0, 1, 1, replayed), first}, once, []string{notLinearizable}},
		"a charge after a cancel": {[]call{at(0, 1, giveUp, cancelled), at(1, 3, 1, lost)}, once, []string{chargedAnyway, notLinearizable}},
		"a cancel after a charge": {[]call{first, at(4, 5, giveUp, cancelled)}, once, []string{chargedAnyway, notLinearizable}},
		"a claim after a cancel":  {[]call{at(0, 1, giveUp, cancelled), at(2, 3, 1, freed)}, nil, []string{notLinearizable}},
		"mismatch with a cancel":  {[]call{at(0, 1, giveUp, cancelled), at(2, 3, 1, mismatch)}, nil, []string{notLinearizable}},
		"cancelled by nobody":     {[]call{at(0, 1, 1, cancelled), at(2, 3, giveUp, cancelled)}, nil, []string{notLinearizable}},
		"too late for nothing":    {[]call{at(0, 1, 1, lost), at(2, 3, giveUp, tooLate)}, nil, []string{notLinearizable}},
		"a twin of nothing":       {[]call{at(0, 1, giveUp, twin)}, nil, []string{notLinearizable}},
		"a leak":                  {[]call{private, rotated}, once, []string{leakedAnswer}},
		"a strange status":        {[]call{at(1, 2, 1, unexpected)}, nil, []string{strangeAnswer, notLinearizable}},
	} {
		got := judge(map[string][]call{"k": test.calls}, map[string][]charge{"k": test.charges})
		assert.ElementsMatch(t, test.want, slices.Collect(maps.Keys(got)), name)
	}
}
