package server

import (
	"cmp"
	"sync"

	"github.com/idem/idem/server/internal/findings"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// recentGeneration is how many of the latest observed keys are sure to be
// remembered. Up to twice as many are.
const recentGeneration = 50_000

// observe serves a request unprotected, and reports what protection would have done. keyErr is
// from exchange.key.
func (x *exchange) observe(key string, keyErr error) {
	request, err := store.Request{}, keyErr
	if err == nil {
		request, err = x.admit(key)
	} else if !hidesOutcome(x.r.Header) { // A tenant function might read a stream that never ends.
		if tenant, err := x.route.Tenant(x.forHook()); err == nil {
			request.Tenant = tenant
		}
	}
	id, seen, outcome := store.NewID(request.Tenant, request.Endpoint, key), &x.config.State.observed, ""
	if err != nil {
		outcome = outcomeOf(err)
	} else {
		outcome = seen.see(id, request.Fingerprint)
	}
	switch outcome {
	case "new":
		from := x.source(request.Tenant)
		x.witnessed(func(ended store.Outcome, cause string) {
			switch ended {
			case store.Unknown:
				outcome = "dead_letter"
				x.config.State.findings.Note(x.log, "observed what would have become a dead letter", cause, from)
			case store.NoEffect:
				seen.forget(id)
			}
			x.count("observed_" + outcome)
		})
		return
	case "duplicate":
		x.count("observed_" + outcome)
	default:
		x.observeRefusal(outcome, request.Tenant)
	}
	x.next.ServeHTTP(x.w, x.rewound())
}

// observeRefusal reports a request that passes, and that Required would refuse.
func (x *exchange) observeRefusal(outcome, tenant string) {
	message := "observed a request that would have been refused"
	if outcome == protocol.MissingKey.Outcome() {
		message = "observed a request with no key"
	}
	x.config.State.findings.Note(x.log, message, outcome, x.source(tenant))
	x.count("observed_" + outcome)
}

func (x *exchange) source(tenant string) findings.Source {
	return findings.SourceOf(x.r, cmp.Or(x.route.Pattern, "default"), tenant)
}

// recentKeys stands in for the store in Observe mode, so that a trial on live
// traffic leaves no record and cannot be held up by etcd.
type recentKeys struct {
	mu           sync.Mutex
	newer, older map[store.ID]store.Fingerprint
}

func (k *recentKeys) see(id store.ID, fingerprint store.Fingerprint) (outcome string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	first, seen := k.newer[id]
	if !seen {
		first, seen = k.older[id]
	}
	switch {
	case seen && first == fingerprint:
		return "duplicate"
	case seen:
		return protocol.PayloadMismatch.Outcome()
	case k.newer == nil || len(k.newer) == recentGeneration:
		k.older, k.newer = k.newer, map[store.ID]store.Fingerprint{}
	}
	k.newer[id] = fingerprint
	return "new"
}

// forget is for a key that would have been freed, so that its retry would have run.
func (k *recentKeys) forget(id store.ID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.newer, id)
	delete(k.older, id)
}
