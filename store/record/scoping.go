package record

import (
	"encoding/json"
	"time"
)

// Bounds on scopings.
const (
	// MaxScopings is how many a store holds. Each request is evaluated under all of them.
	MaxScopings = 64
	// MaxScopingBytes bounds their definitions together, since every claim's guard loads them.
	MaxScopingBytes = 512 << 10
	// MaxIDs is how many different ids one request may have under them.
	MaxIDs = 16
)

// Format1Scoping is Record.Scoping for the records of format 1, which did not store it.
const Format1Scoping = "format-1"

// Scoping is one way of turning requests into ids: a set of routes, with one tenant rule.
// The store holds each scoping that has made a record, so that a retry finds that record
// after the settings have changed. Only the front end that wrote one can evaluate it.
type Scoping struct {
	// Name is a hash of everything that shapes its ids.
	Name string `json:"name"`
	// Rule names its tenant rule. Rules of one name give a caller the same tenant.
	Rule string `json:"rule"`
	// Summary describes it to an operator.
	Summary    string          `json:"summary"`
	Definition json.RawMessage `json:"definition"`
	AddedAt    time.Time       `json:"added_at"`
	// Inherited tells that it stands for the settings that made the records of format 1.
	Inherited bool `json:"inherited,omitempty"`
	// Dropping tells that an operator has begun to drop it. A new claim under it ends that.
	Dropping bool `json:"dropping,omitempty"`
}

// Made reports whether the scoping made r, or may have.
func (s *Scoping) Made(r *Record) bool {
	return r.Scoping == s.Name || s.Inherited && r.Scoping == Format1Scoping
}

// Scoped is what a front end has made of one request under the store's scopings. The
// request meets a record under any of its scopes, and claims its own only if all are free.
type Scoped struct {
	// Own gave the Request's tenant, endpoint and key. The store adds it before the claim.
	Own *Scoping
	// Under are the stored scopings that the request was evaluated under. If the store has
	// gained another, the claim fails with ErrScopingsChanged.
	Under []Scoping
	// Scopes has what Own and those of Under gave. It may leave out a repeat.
	Scopes []Scope
	// Fingerprint returns the request's fingerprint under a scoping, and false if it has
	// none there. It is only called for a record whose fingerprint is not the Request's.
	Fingerprint func(scoping string) (Fingerprint, bool)
}

// Scope is a request's tenant, endpoint and key under a scoping.
type Scope struct {
	Tenant, Endpoint, Key string
	// Rule is that of the scoping.
	Rule string
	// Withheld means that a record here stops the request, and is not shown to it.
	Withheld bool
	// Twins means that the tenant may be a credential that gets rotated, and that the key is
	// random. A record of this endpoint, key and fingerprint under any other tenant is then a
	// twin: it stops the request, and is not shown to it.
	Twins bool
	// TwinFingerprint is the fingerprint that a twin has, if OtherFingerprint tells that the
	// scoping does not give the Request's.
	TwinFingerprint  Fingerprint
	OtherFingerprint bool
}
