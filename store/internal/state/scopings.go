package state

import (
	"fmt"
	"slices"
	"time"

	"github.com/idem/idem/store/record"
)

func indexOf(scopings []record.Scoping, name string) int {
	return slices.IndexFunc(scopings, func(s record.Scoping) bool { return s.Name == name })
}

// Scoping returns the stored scoping that has a name, or nil.
func (s *Settings) Scoping(name string) *record.Scoping {
	if i := indexOf(s.Scopings, name); i >= 0 {
		return &s.Scopings[i]
	}
	return nil
}

// CheckRoom returns why the store can't take a scoping, or nil if it can or has it.
func (s *Settings) CheckRoom(scoping *record.Scoping) error {
	size := len(scoping.Definition)
	for i := range s.Scopings {
		size += len(s.Scopings[i].Definition)
	}
	if s.Scoping(scoping.Name) == nil && (len(s.Scopings) >= record.MaxScopings || size > record.MaxScopingBytes) {
		return fmt.Errorf("%w: it has %d scopings, and no room for that of this process: %w", record.ErrSettings, len(s.Scopings), record.DropScoping)
	}
	return nil
}

// AddScoping adds a scoping if it is missing, and ends any dropping of it. A scoping that
// has been inherited stays so.
func (s *Settings) AddScoping(scoping record.Scoping, now time.Time) {
	s.Scopings = slices.Clone(s.Scopings)
	if stored := s.Scoping(scoping.Name); stored != nil {
		stored.Dropping, stored.Inherited = false, stored.Inherited || scoping.Inherited
		return
	}
	if scoping.Dropping = false; scoping.AddedAt.IsZero() {
		scoping.AddedAt = now
	}
	s.Scopings = append(s.Scopings, scoping)
}

// MarkDropping sets Dropping on the scoping that has a name.
func (s *Settings) MarkDropping(name string, dropping bool) {
	s.Scopings = slices.Clone(s.Scopings)
	if stored := s.Scoping(name); stored != nil {
		stored.Dropping = dropping
	}
}

// RemoveScoping removes the scoping that has a name.
func (s *Settings) RemoveScoping(name string) {
	s.Scopings = slices.DeleteFunc(slices.Clone(s.Scopings), func(stored record.Scoping) bool { return stored.Name == name })
}

// checkScopings returns ErrScopingsChanged unless the request was evaluated under every
// scoping in the settings. A record under another would be missed.
func (s *Search) checkScopings(settings *Settings) error {
	if s == nil {
		return nil
	}
	for i := range settings.Scopings {
		name := settings.Scopings[i].Name
		// The lists are nearly always the same, which the first comparison finds at once.
		if (i >= len(s.Under) || s.Under[i].Name != name) && name != s.Own.Name && indexOf(s.Under, name) < 0 {
			return record.ErrScopingsChanged
		}
	}
	return nil
}

// unannounced reports whether other processes could miss a record under the request's own
// scoping, since the settings lack it or are about to.
func (s *Search) unannounced(settings *Settings) bool {
	if s == nil {
		return false
	}
	stored := settings.Scoping(s.Own.Name)
	return stored == nil || stored.Dropping
}

// KnowsMaker reports whether the request that r is drafted for was evaluated under the
// scoping that made met, if one did. Only that scoping can tell whether met is the same
// request, and whether it may be shown.
func (r *Record) KnowsMaker(met *Record) bool {
	s := r.Search
	return s == nil || met.Scoping == "" || s.Own.Made(&met.Record) ||
		slices.ContainsFunc(s.Under, func(scoping record.Scoping) bool { return scoping.Made(&met.Record) })
}

// CheckScopings returns ErrScopingsChanged if the settings have a scoping under which the
// request that r is drafted for was not evaluated.
func (r *Record) CheckScopings(settings *Settings) error { return r.Search.checkScopings(settings) }

// Predate reports whether the settings were written before r was claimed. If they were not
// and lack its scoping, that has been dropped. A cancelled key has no fence in the archive,
// so it may be of any age.
func (s *Settings) Predate(r *Record) bool {
	return r.Fence == 0 || s.FenceAt(s.Base+Position(s.Version)) < Position(r.Fence)
}
