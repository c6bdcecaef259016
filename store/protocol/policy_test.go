package protocol

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/store/record"
)

func TestPolicy(t *testing.T) {
	letters := map[record.Outcome]string{record.Executed: "S", record.NoEffect: "F", record.Unknown: "D"}
	listed := Policy{200: record.NoEffect, 202: record.Unknown, 303: record.Executed, 404: record.Executed, 409: record.NoEffect, 500: record.Executed}
	for _, c := range []struct {
		statuses []int
		header   string
		effect   []string
		respells bool
		policy   Policy
		// Stored, Freed or in Doubt: a first run on time and late, then a rerun on time and late.
		want string
	}{
		{statuses: []int{200, 201, 202, 204, 299}, want: "SS SS"},
		{statuses: []int{200, 202}, header: "Retry-After: 5", want: "SS SS"},
		{statuses: []int{201}, respells: true, want: "SS SS"},
		{statuses: []int{300, 301, 302, 303, 304, 307, 308}, want: "SS DD"},
		{statuses: []int{303, 307}, header: "Retry-After: 5", want: "SS DD"},
		{statuses: []int{302, 303}, respells: true, want: "SS DD"},
		{statuses: []int{301, 307, 308}, respells: true, want: "FD DD"},
		{statuses: []int{400, 402, 406, 409, 410, 412, 413, 415, 422, 499}, want: "SD DD"},
		{statuses: []int{401, 403, 404, 405, 407, 421, 423, 425, 429}, want: "FD DD"},
		{statuses: []int{403, 429}, header: "Stripe-Should-Retry: false", want: "FD DD"},
		{statuses: []int{400, 402, 409}, header: "Retry-After: 0", want: "FD DD"},
		{statuses: []int{400, 402, 409}, header: "Stripe-Should-Retry: True", want: "FD DD"},
		{statuses: []int{400, 402, 409}, header: "Transient-Error: true", want: "FD DD"},
		{statuses: []int{409}, header: "Stripe-Should-Retry: false", want: "SD DD"},
		{statuses: []int{409}, header: "Transient-Error: false", want: "SD DD"},
		{statuses: []int{408, 500, 501, 502, 503, 504, 599}, want: "DD DD"},
		{statuses: []int{408, 500, 503}, header: "Retry-After: 5", want: "DD DD"},
		{statuses: []int{408, 500, 503}, header: "Stripe-Should-Retry: true", want: "DD DD"},

		{statuses: []int{200, 409}, policy: listed, want: "FD DD"},
		{statuses: []int{202}, policy: listed, want: "DD DD"},
		{statuses: []int{303}, policy: listed, want: "SS SS"},
		{statuses: []int{404, 500}, policy: listed, header: "Retry-After: 5", want: "SD SD"},
		{statuses: []int{403}, policy: listed, want: "FD DD"},

		{statuses: []int{200, 307, 404, 409, 503}, policy: listed, effect: []string{"final"}, respells: true, want: "SS SS"},
		{statuses: []int{402}, effect: []string{"Final", "final, FINAL"}, want: "SS SS"},
		{statuses: []int{201, 402, 404, 503}, policy: listed, effect: []string{"none"}, want: "FF DD"},
		{statuses: []int{201, 402, 429}, effect: []string{"unknown"}, want: "DD DD"},
		{statuses: []int{201, 429}, effect: []string{"none", "final"}, want: "DD DD"},
		{statuses: []int{201, 429}, effect: []string{"nome"}, want: "DD DD"},
		{statuses: []int{201, 429}, effect: []string{""}, want: "DD DD"},
	} {
		header := http.Header{}
		if name, value, ok := strings.Cut(c.header, ": "); ok {
			header.Set(name, value)
		}
		for _, status := range c.statuses {
			judge := func(rerun, late bool) string {
				outcome, _ := c.policy.Judge(Answer{Status: status, Header: header, Effect: slices.Clone(c.effect), Respells: c.respells, Rerun: rerun, Late: late})
				return letters[outcome]
			}
			got := fmt.Sprint(judge(false, false), judge(false, true), " ", judge(true, false), judge(true, true))
			assert.Equal(t, c.want, got, "%d in %+v", status, c)
		}
	}
}

func TestReplayableHasNoWordOnTheKey(t *testing.T) {
	assert.Equal(t, http.Header{"Location": {"/receipt"}}, Replayable(http.Header{
		"location": {"/receipt"}, "idempotency-state": {StateFree}, HeaderEffect: {"final"}, HeaderReplayed: {"false"}, HeaderReplayedAlias: {"false"},
	}))
}
