package store

import (
	"context"
	"slices"
	"sync"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/tiers"
)

// DropScoping makes the store forget a scoping, by the name that Status gives. A retry that
// has its record under no other scoping then runs again. It fails with ErrScopingInUse while
// the scoping has an open record. A process that still uses it adds it again.
func (s *Store) DropScoping(ctx context.Context, name string) error {
	return tiers.DropScoping(ctx, s.pair, name)
}

// Scopings is a runner's view of the store's scopings. It is for front ends that turn
// requests into ids, as package server does.
type Scopings struct {
	pair *tiers.Pair
	// inherits tells that the store had records of format 1 with no scoping when the runner
	// started. Every front end of that runner may have made some.
	inherits bool

	mu    sync.Mutex
	known []FrontEnd
}

// Seat is held by one front end at a time. Those that hold it in turn get the same requests.
type Seat struct{ _ byte } // Values of no size could share an address.

// FrontEnd describes one front end to Scopings.
type FrontEnd struct {
	// Seat, which is required, is that of the front end that it replaces, or else a new one.
	Seat *Seat
	// Own are the scopings under which it claims keys, and Format1 those under which its
	// settings would have done so in format 1.
	Own, Format1 []Scoping
	// TenantRule is its main rule as Config.TenantRule would name it, if its scopings describe
	// that rule well enough for other processes to evaluate it.
	TenantRule string
	// Check returns why it can't evaluate one of the stored scopings, whatever the request.
	Check func() error
}

// Scopings returns the runner's view of the store's scopings.
func (r *Runner) Scopings() *Scopings { return r.scopings }

// Stored returns the scopings as this process last saw them. It does no I/O, and returns the
// same slice until they may have changed. The caller must not change it.
func (s *Scopings) Stored() []Scoping { return s.pair.Settings.Current().Scopings }

// Introduce is called once for each front end, before it serves. It writes to the store
// only the first time that a store sees such a front end.
func (s *Scopings) Introduce(ctx context.Context, f FrontEnd) error {
	describes := func(settings *state.Settings) bool {
		return !settings.RuleInScopings && f.TenantRule != "" && f.TenantRule == settings.TenantRule
	}
	// A successor's settings were never those of format 1, unless no earlier ones protected anything.
	inherits := s.inherits && (!slices.ContainsFunc(s.frontEnds(), f.replaces) || s.pair.Settings.Current().Unscoped)
	if inherits || describes(s.pair.Settings.Current()) {
		if err := retry.Until(ctx, func(ctx context.Context) error {
			return s.pair.Settings.Edit(ctx, func(settings *state.Settings) {
				settings.RuleInScopings = settings.RuleInScopings || describes(settings)
				for _, scoping := range f.Format1 {
					if scoping.Inherited = true; inherits {
						settings.AddScoping(scoping, s.pair.Now())
						settings.Unscoped = false
					}
				}
			})
		}); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known = append(slices.DeleteFunc(slices.Clone(s.known), f.replaces), f)
	return nil
}

func (f FrontEnd) replaces(other FrontEnd) bool { return f.Seat == other.Seat }

// Vet returns why a front end could take no new keys if it were introduced. It does no I/O.
func (s *Scopings) Vet(f FrontEnd) error {
	settings := s.pair.Settings.Current()
	if err := settings.CheckTenantRule(f.TenantRule); err != nil {
		return err
	}
	return f.check(settings)
}

func (s *Scopings) frontEnds() []FrontEnd {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known
}

// HasRule reports whether a front end in another seat has a tenant rule of that name.
func (s *Scopings) HasRule(rule string, besides *Seat) bool {
	return slices.ContainsFunc(s.frontEnds(), func(f FrontEnd) bool {
		return f.Seat != besides && slices.ContainsFunc(f.Own, func(own Scoping) bool { return own.Rule == rule })
	})
}

// check returns why one of the front ends can't take new keys.
func (s *Scopings) check() error {
	settings := s.pair.Settings.Current()
	for _, f := range s.frontEnds() {
		if err := f.check(settings); err != nil {
			return err
		}
	}
	return nil
}

func (f FrontEnd) check(settings *state.Settings) error {
	for i := range f.Own {
		if err := settings.CheckRoom(&f.Own[i]); err != nil {
			return err
		}
	}
	return f.Check()
}
