package state

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/idem/idem/store/record"
)

// Bounds on the records in etcd that share a key with a claim that looks for twins. Each
// such claim makes etcd load them all.
const (
	MaxKin      = 256
	maxKinBytes = 8 << 20
)

// Span is the ids at which a claim has to look for one scope.
type Span struct {
	ID record.ID
	// Twins widens it from that id to all ids of the same key. Only those with Endpoint and
	// Fingerprint matter.
	Twins       bool
	Endpoint    string
	Fingerprint record.Fingerprint
}

// Covers reports whether the span has an id.
func (s Span) Covers(id record.ID) bool {
	return s.ID == id || s.Twins && bytes.Equal(s.ID.KeyPrefix(), id.KeyPrefix())
}

// Search says which records are in the way of a request that has several scopes, or may
// have twins. Without one, only the record with the request's own id is.
type Search struct {
	*record.Scoped
	// ids has the id of each of Scopes.
	ids []record.ID
	// spans has each id once for each fingerprint that its twins may have. It is nil if the
	// request's own id is all there is to look at.
	spans []Span
}

func newSearch(own *Record, scoped *record.Scoped) (*Search, error) {
	if scoped == nil {
		return nil, nil
	}
	s := &Search{Scoped: scoped, ids: make([]record.ID, len(scoped.Scopes)), spans: []Span{{ID: own.ID, Endpoint: own.Endpoint, Fingerprint: own.Fingerprint}}}
	for i, scope := range scoped.Scopes {
		if s.ids[i] = own.ID; scope.Tenant != own.Tenant || scope.Endpoint != own.Endpoint || scope.Key != own.Key {
			s.ids[i] = record.NewID(scope.Tenant, scope.Endpoint, scope.Key)
		}
		fingerprint := own.twinFingerprint(&scope)
		at := slices.IndexFunc(s.spans, func(span Span) bool { return span.ID == s.ids[i] && span.Fingerprint == fingerprint })
		if at < 0 {
			at, s.spans = len(s.spans), append(s.spans, Span{ID: s.ids[i], Endpoint: scope.Endpoint, Fingerprint: fingerprint})
		}
		s.spans[at].Twins = s.spans[at].Twins || scope.Twins
	}
	if len(s.spans) > record.MaxIDs {
		return nil, Unavailable(fmt.Errorf("%w: a request has more than %d ids under its scopings: %w", record.ErrSettings, record.MaxIDs, record.DropScoping))
	}
	if len(s.spans) == 1 && !s.spans[0].Twins {
		s.spans = nil
	}
	return s, nil
}

// twinFingerprint returns the fingerprint that a twin of the draft r has under a scope.
func (r *Record) twinFingerprint(scope *record.Scope) record.Fingerprint {
	if scope.OtherFingerprint {
		return scope.TwinFingerprint
	}
	return r.Fingerprint
}

// Spans returns where to look for the records in the way of the request that r is drafted
// for. It is nil if that is only r's own id.
func (r *Record) Spans() []Span {
	if r.Search == nil {
		return nil
	}
	return r.Search.spans
}

// IDs returns the id of each of the request's scopes, its own first.
func (r *Record) IDs() []record.ID {
	ids := []record.ID{r.ID}
	for _, span := range r.Spans() {
		if !slices.Contains(ids, span.ID) {
			ids = append(ids, span.ID)
		}
	}
	return ids
}

// kinship is how a record stands to a request. Of several, the lowest answers it.
type kinship uint8

const (
	// own and alias are shown to the request. They have its own id, or another of its ids.
	own kinship = iota
	alias
	// withheld has one of its ids, and may be another caller's.
	withheld
	twin
	stranger
)

// kinship also returns the scope under which the request sees met, or nil.
func (r *Record) kinship(met *Record) (kinship, *record.Scope) {
	s := r.Search
	if s == nil {
		if met.ID == r.ID {
			return own, nil
		}
		return stranger, nil
	}
	found := stranger
	for i := range s.Scopes {
		scope := &s.Scopes[i]
		switch {
		case s.ids[i] != met.ID:
			if s.isTwin(i, r, met) {
				found = min(found, twin)
			}
		// Two rules can give one name to different callers. So a record is shown only to a
		// request that has its id under the rule that made it.
		case scope.Withheld || !s.mayHaveMade(scope.Rule, met):
			found = withheld
		case met.ID == r.ID:
			return own, scope
		default:
			return alias, scope
		}
	}
	return found, nil
}

// isTwin reports whether met is the request's twin under its scope number i.
func (s *Search) isTwin(i int, r, met *Record) bool {
	scope := &s.Scopes[i]
	// A receipt has no scope left to compare. The archive has compared what it keeps of it.
	sameRequest := r.twinFingerprint(scope).Covers(met.Fingerprint) && bytes.Equal(met.ID.KeyPrefix(), s.ids[i].KeyPrefix()) &&
		(met.Key == "" || met.Key == scope.Key && met.Endpoint == scope.Endpoint)
	// Once the store has moved on to a rule that knows its callers, two of them are apart.
	return scope.Twins && sameRequest && (s.ids[i] == r.ID || s.mayHaveMade(scope.Rule, met))
}

// makers returns the scopings that may have made met. That is all of them for a receipt,
// for a record whose caller gave its scope, and after its scoping has been dropped.
func (s *Search) makers(met *Record) []*record.Scoping {
	all := append(make([]*record.Scoping, 0, 1+len(s.Under)), s.Own)
	for i := range s.Under {
		all = append(all, &s.Under[i])
	}
	made := func(scoping *record.Scoping) bool { return scoping.Made(&met.Record) }
	if !slices.ContainsFunc(all, made) {
		return all
	}
	return slices.DeleteFunc(all, func(scoping *record.Scoping) bool { return !made(scoping) })
}

func (s *Search) mayHaveMade(rule string, met *Record) bool {
	return slices.ContainsFunc(s.makers(met), func(scoping *record.Scoping) bool { return scoping.Rule == rule })
}

// Meets reports whether met is in the way of the request that r is drafted for.
func (r *Record) Meets(met *Record) bool {
	kin, _ := r.kinship(met)
	return kin != stranger
}

// nearest returns the one of the records that answers the request, or nil. It skips a nil.
func (r *Record) nearest(records ...*Record) (nearest *Record) {
	best := stranger
	for _, met := range records {
		if met == nil {
			continue
		}
		if kin, _ := r.kinship(met); kin < best {
			best, nearest = kin, met
		}
	}
	return nearest
}

// answering returns the one of the records that answers the request, or nil. A payment has
// two records only after a wrong verdict or a restore. One that has run then comes before a
// nearer one that is open, since a rerun of that would reach the provider with another id.
func (r *Record) answering(records []*Record) *Record {
	met := r.nearest(records...)
	if met == nil || met.Finished() {
		return met
	}
	ran := slices.DeleteFunc(slices.Clone(records), func(other *Record) bool {
		if other == nil || other.State != record.Completed {
			return true
		}
		draft, _ := r.facing(other)
		return draft.Fingerprint != other.Fingerprint
	})
	return cmp.Or(r.nearest(ran...), met)
}

// facing returns the draft r as the scoping that made met would have drafted it, and
// whether its request may see met. If it may not, only the fingerprint is adapted.
func (r *Record) facing(met *Record) (draft *Record, shown bool) {
	s := r.Search
	if s == nil {
		return r, true
	}
	as := *r
	if met.Fingerprint != r.Fingerprint && s.Fingerprint != nil && slices.ContainsFunc(s.makers(met), func(scoping *record.Scoping) bool {
		fingerprint, ok := s.Fingerprint(scoping.Name)
		return ok && fingerprint.Covers(met.Fingerprint)
	}) {
		as.Fingerprint = met.Fingerprint
	}
	_, scope := r.kinship(met)
	if scope != nil {
		as.ID, as.Tenant, as.Endpoint, as.Key, as.Scoping = met.ID, scope.Tenant, scope.Endpoint, scope.Key, met.Scoping
	}
	return &as, scope != nil
}

// checkKin refuses to add one more to the records that a search found and may pass.
func checkKin(kin []*Record) error {
	size := 0
	for _, r := range kin {
		size += len(r.Stored)
	}
	if len(kin) >= MaxKin || size > maxKinBytes {
		return fmt.Errorf("%w: %d recent requests, with %d bytes of responses, share this key: use a new key for each operation",
			record.ErrOverloaded, len(kin), size)
	}
	return nil
}
