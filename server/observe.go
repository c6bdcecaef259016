package server

import (
	"sync"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// recentGeneration is how many of the latest observed keys are sure to be
// remembered. Up to twice as many are.
const recentGeneration = 50_000

// observe counts what protection would have done. keyErr is from exchange.key.
func (x *exchange) observe(key string, keyErr error) {
	request, err := store.Request{}, keyErr
	if err == nil {
		request, err = x.admit(key)
	}
	var outcome string
	if err != nil {
		outcome = outcomeOf(err)
	} else {
		outcome = x.config.State.observed.see(store.NewID(request.Tenant, request.Endpoint, key), request.Fingerprint)
	}
	x.count("observed_" + outcome)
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
