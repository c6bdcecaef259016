package state

import (
	"cmp"
	"fmt"

	"github.com/idem/idem/store/record"
)

// A tenant's shares of etcd's quota.
const (
	// letterShare bounds its dead letters at all times, since only a verdict removes one.
	letterShare = 0.25
	// crowdedShare bounds all that it holds while etcd is past crowdedFrom. That is below
	// where every tenant is refused, so the heavy ones are stopped first.
	crowdedShare = 1.0 / 16
	crowdedFrom  = 0.7
)

// HasShare reports whether there may be other tenants than this one to make room for.
func HasShare(tenant string) bool { return tenant != "" && tenant != record.SingleTenant }

// Usage is what one tenant holds in etcd, as far as one process knows. It is stored as JSON.
type Usage struct {
	// Tenant is bytes, since JSON would change a name that is not UTF-8.
	Tenant      []byte `json:"tenant"`
	Letters     int    `json:"letters,omitempty"`
	LetterBytes int64  `json:"letter_bytes,omitempty"`
	// ResponseBytes are those of recent responses, and of those that open attempts will bring.
	ResponseBytes int64 `json:"response_bytes,omitempty"`
	// Refused is the Excess for which the process refuses the tenant. It is only shown.
	Refused string `json:"refused,omitempty"`
	// Limit is set if it has as many open attempts or claims as a process allows.
	Limit int `json:"limit,omitempty"`
}

// Plus adds what another process knows of the same tenant.
func (u Usage) Plus(other Usage) Usage {
	return Usage{other.Tenant, u.Letters + other.Letters, u.LetterBytes + other.LetterBytes, u.ResponseBytes + other.ResponseBytes, cmp.Or(u.Refused, other.Refused), max(u.Limit, other.Limit)}
}

// Notable reports whether other processes need to know of the usage.
func (u Usage) Notable(quota int64) bool {
	return u.Limit > 0 || quota > 0 && float64(u.LetterBytes+u.ResponseBytes) > crowdedShare/32*float64(quota)
}

// Overdrawn says how the tenant is past its share of a quota of which some bytes are taken,
// or returns "".
func (u Usage) Overdrawn(taken, quota int64) string {
	past := func(bytes int64, share float64) bool { return float64(bytes) > share*float64(quota) }
	crowding := past(taken, crowdedFrom) && past(u.LetterBytes+u.ResponseBytes, crowdedShare)
	switch {
	case !HasShare(string(u.Tenant)) || quota <= 0:
		return ""
	case past(u.LetterBytes, letterShare), crowding && u.LetterBytes > u.ResponseBytes:
		return fmt.Sprintf("its %d dead letters take %d KiB, and have to be settled", u.Letters, u.LetterBytes>>10)
	case crowding:
		return fmt.Sprintf("its recent and expected responses come to %d KiB, evicted ones included, while the store is short of room", u.ResponseBytes>>10)
	}
	return ""
}

// Evictable reports whether the tenant is within its share once its responses have left etcd.
func (u Usage) Evictable(quota int64) bool {
	return float64(u.LetterBytes) <= crowdedShare*float64(quota)
}

// Excess is Overdrawn, and also tells of the limit that each process applies by itself.
func (u Usage) Excess(taken, quota int64) string {
	if reason := u.Overdrawn(taken, quota); reason != "" || u.Limit == 0 {
		return reason
	}
	return fmt.Sprintf("it has %d open attempts or claims in one process, which is the limit", u.Limit)
}
