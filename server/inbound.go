package server

import (
	"maps"
	"net/http"
	"slices"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// webhookOutcomes is the policy of a Route.Webhook. Its sender redelivers an event after any
// answer but a 2xx, so a stored one would lose that event. Of Config's lists, which are about
// the API's own callers, it keeps only what they say of failures short of storing them.
func webhookOutcomes(config protocol.Policy) protocol.Policy {
	fails := func(status int) bool {
		return status >= http.StatusInternalServerError || status == http.StatusRequestTimeout
	}
	policy := maps.Clone(config)
	maps.DeleteFunc(policy, func(status int, outcome store.Outcome) bool { return !fails(status) || outcome == store.Executed })
	for status := http.StatusMultipleChoices; status < http.StatusInternalServerError; status++ {
		if !fails(status) {
			policy[status] = store.NoEffect
		}
	}
	return policy
}

func (rt *route) checkWebhookStatuses() error {
	refuses := slices.ContainsFunc(rt.FinalStatuses, func(status int) bool { return status >= http.StatusMultipleChoices })
	return unless(!rt.Webhook || !refuses, "a webhook stores only a 2xx: any other stored answer would replay to each redelivery, and lose the event")
}

// acknowledges reports whether the route answers with p's OriginalStatus in place of p. A
// webhook's sender needs no more than that, and may take a 410 as a request to send nothing again.
func (rt *route) acknowledges(p *protocol.Problem) bool {
	return rt.Webhook && (p.Code == protocol.ResponseExpired || p.Code == protocol.ResponseNotKept)
}
