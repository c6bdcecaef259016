package state

import (
	"fmt"
	"slices"
	"time"

	"github.com/idem/idem/store/record"
)

// Settings is the store's identity, and all that its processes have to agree on. It is
// stored as JSON. A value that has been read is shared, so an edit works on a copy.
type Settings struct {
	Format   int    `json:"format"`
	Identity string `json:"identity"`
	// Archive is the archive's identity, and empty for archive none.
	Archive string `json:"archive,omitempty"`
	// MovingTo is the identity of an archive that is being filled to take its place, and
	// MovedFrom that of the one whose place it took.
	MovingTo   string `json:"moving_to,omitempty"`
	MovedFrom  string `json:"moved_from,omitempty"`
	TenantRule string `json:"tenant_rule,omitempty"`
	Encrypted  bool   `json:"encrypted,omitempty"`
	// Keys has the ids of the keys that have encrypted responses, in the order of first use.
	Keys []string `json:"keys,omitempty"`
	// Retention is the longest that any process has had, since it was last set on purpose.
	Retention time.Duration `json:"retention,omitempty"`
	// AuditRetention is the same for records' scopes and labels, if it is longer.
	AuditRetention time.Duration `json:"audit_retention,omitempty"`
	// Events tells that every process notes the events that the app is to be told of.
	Events bool `json:"events,omitempty"`
	// ErasedThrough is the position of the latest erasure. A cache from before it, or a replica
	// that has not reached it, may have what was erased.
	ErasedThrough Position `json:"erased_through,omitempty"`
	// FenceBase takes the place of Base in fences, if it is higher: see RaiseFences.
	FenceBase Position `json:"fence_base,omitempty"`
	// Base lies below every fence and position from now on. Reopen raises it, so that they
	// go on rising after etcd has gone back in time.
	Base       Position          `json:"base,omitempty"`
	Distrusted []record.Distrust `json:"distrusted,omitempty"`
	// Scopings has each one that has made a record, until an operator drops it.
	Scopings []record.Scoping `json:"scopings,omitempty"`
	// Unscoped tells that there are records of format 1 whose scoping is not among them yet.
	Unscoped bool `json:"unscoped,omitempty"`
	// RuleInScopings tells that the scopings describe the tenant rules, so that processes may
	// differ from TenantRule.
	RuleInScopings bool `json:"rule_in_scopings,omitempty"`
	// Features names what the store holds that an earlier idem would misread. A process
	// that does not know one of them refuses the store.
	Features []string `json:"features,omitempty"`

	// Unknown has the JSON of the members that only a later idem knows. Every edit keeps them.
	Unknown map[string][]byte `json:"-"`
	Version Version           `json:"-"`
}

// Marks is the store's shared state at one instant.
type Marks struct {
	// Settings is nil if there is no store.
	Settings *Settings
	// Horizon is the highest position whose records may have left etcd, and Copying the
	// highest that has been offered to the archive.
	Horizon, Copying Position
	// Now is the position of that instant.
	Now Position
}

// Process is what one process brings to a store.
type Process struct {
	Namespace, TenantRule string
	HasArchive            bool
	// Keys has the ids of its encryption keys, and first the one that encrypts.
	Keys []string
}

// Accepts returns why the process can't work with the settings that etcd now has.
// known are those that it last accepted, and nil at first.
func (p Process) Accepts(known, now *Settings) error {
	switch {
	case now == nil:
		return fmt.Errorf("%w: etcd no longer has namespace %q: %w", record.ErrDataLoss, p.Namespace, record.RestoreOrReopen)
	case known != nil && known.Identity != now.Identity:
		return fmt.Errorf("%w: etcd now holds another store than the one this process opened: restart it", record.ErrDataLoss)
	case known != nil && now.Format < known.Format:
		return fmt.Errorf("%w: etcd has gone back to a store of format %d: restart this process", record.ErrDataLoss, now.Format)
	case now.Archive == "" && p.HasArchive:
		return fmt.Errorf("%w: the store has archive none: %w", record.ErrSettings, record.PassNoArchive)
	case now.Archive != "" && !p.HasArchive:
		return fmt.Errorf("%w: the store has an archive and would forget keys without it: %w", record.ErrSettings, record.PassArchive)
	}
	return now.CheckTenantRule(p.TenantRule)
}

// CheckTenantRule returns why a process with this main rule can't use the store. Empty passes.
func (s *Settings) CheckTenantRule(rule string) error {
	if rule != "" && s.TenantRule != "" && rule != s.TenantRule && !s.RuleInScopings {
		return fmt.Errorf("%w: its tenant rule is %q, not %q, and a retry under another rule would run again: %w",
			record.ErrSettings, s.TenantRule, rule, record.MatchTenantRule)
	}
	return nil
}

// MayStoreResponses returns why the process can't write a response. It is apart from
// Accepts, since a tool without keys can still list records.
func (p Process) MayStoreResponses(s *Settings) error {
	if s.Encrypted && len(p.Keys) == 0 {
		return fmt.Errorf("%w: its responses are encrypted and no encryption keys were given: %w", record.ErrSettings, record.PassKeys)
	}
	if n := len(s.Keys); n > 0 && !slices.Contains(p.Keys, s.Keys[n-1]) {
		return fmt.Errorf("%w: its responses are encrypted with key %s, which is not among those given: %w", record.ErrSettings, s.Keys[n-1], record.PassKeys)
	}
	return nil
}

// maxClockFence keeps fences exact as JSON numbers. A clock that is past it is wrong.
const maxClockFence = 1<<53 - 1<<50

// FenceAt is the fence of a claim that lands at a position.
func (s *Settings) FenceAt(p Position) Position { return p + max(0, s.FenceBase-s.Base) }

// RaiseFences makes fences go on from the clock's microseconds, unless they are past that.
// When both tiers go back to an older copy, only the clock shows it. etcd makes far fewer
// than one revision a microsecond, so the clock has outrun every fence that was lost.
func (s *Settings) RaiseFences(at Position, now time.Time) {
	if clock := Position(now.UnixMicro()); clock > s.FenceAt(at) && clock < maxClockFence {
		s.FenceBase = clock - (at - s.Base)
	}
}

// CheckArchive tells whether an archive, which has an identity and is bound to a store
// or to none, is this store's.
func (s *Settings) CheckArchive(identity, boundTo string) error {
	switch {
	case identity == s.Archive && (boundTo == "" || boundTo == s.Identity):
		return nil
	case s.HasLeft(identity):
		return fmt.Errorf("%w: the store has moved from this archive to another: %w", record.ErrSettings, record.PassNewArchive)
	case identity != "" && identity == s.MovingTo:
		return fmt.Errorf("%w: the store has not finished its move to this archive: %w", record.ErrSettings, record.FinishMove)
	case s.MovedFrom != "":
		return fmt.Errorf("%w: this is not the store's archive, which has been moved since the store was made: %w", record.ErrSettings, record.CheckArchive)
	}
	return fmt.Errorf("%w: this is not the store's archive: %w", record.ErrSettings, record.CheckArchive)
}

// HasLeft reports whether the store has moved away from an archive.
func (s *Settings) HasLeft(identity string) bool {
	return identity != "" && identity == s.MovedFrom && identity != s.Archive
}

// MovedTo returns the settings as they are once the store has moved to an archive.
func (s *Settings) MovedTo(identity string) *Settings {
	next := *s
	if s.Archive != identity {
		next.Archive, next.MovedFrom, next.MovingTo = identity, s.Archive, ""
	}
	return &next
}

// CheckTiers compares how far the archive reaches with a horizon that was read before
// it, and a copying that was read after it. In that order, a failure is never a race.
func CheckTiers(horizon, through, copying Position) error {
	if through < horizon {
		return fmt.Errorf("%w: the archive ends at revision %d, and etcd has let go of records up to %d: %w",
			record.ErrDataLoss, through, horizon, record.RestoreOrReopen)
	}
	if through > copying {
		return fmt.Errorf("%w: etcd is older than its archive (revision %d, against %d): %w",
			record.ErrDataLoss, copying, through, record.RestoreOrReopen)
	}
	return nil
}

// HasDistrust reports whether the reconciler of r is distrusted on the very route of r.
func (s *Settings) HasDistrust(r *Record) bool {
	return slices.ContainsFunc(s.Distrusted, func(d record.Distrust) bool { return d.Reconciler == r.Reconciler && d.Route == r.Route })
}

// distrusts is HasDistrust, but takes a record that names no route to be of any route.
func (s *Settings) distrusts(r *Record) bool {
	return s.HasDistrust(r) ||
		r.Route == "" && slices.ContainsFunc(s.Distrusted, func(d record.Distrust) bool { return d.Reconciler == r.Reconciler })
}
