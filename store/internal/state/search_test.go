package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/record"
)

// A late success or a restore can leave a payment both a dead letter and a finished record.
func TestADeadLetterIsNotRerunOnceItsPaymentHasRunUnderAnotherID(t *testing.T) {
	scoped := &record.Scoped{Own: &record.Scoping{}, Scopes: []record.Scope{{Endpoint: "new", Key: "k"}, {Endpoint: "old", Key: "k"}}}
	draft, err := Draft(record.Request{Endpoint: "new", Key: "k", Scoped: scoped}, nil)
	require.NoError(t, err)
	at := func(endpoint string) func(*Record) {
		return func(r *Record) { r.ID = record.NewID("", endpoint, "k") }
	}
	letter := attemptAt(2, inDoubt, rerunnable, at("new"))
	next := func(other *Record) (Errand, *Record) {
		c := NewClaim(ToStart, draft.Started(Token{3}, noon.Add(time.Minute), time.Hour), "")
		require.NoError(t, c.FoundAmong([]*Record{letter, other}, 9))
		result, _ := c.Result()
		return c.Next(), result
	}
	paid := attemptAt(1, completed, at("old"))
	errand, result := next(paid)
	require.Equal(t, Done, errand)
	require.Same(t, paid, result)

	errand, _ = next(attemptAt(1, completed, otherPayload, at("old")))
	require.Equal(t, LookUp, errand, "another payload's record does not stop the rerun")
}
