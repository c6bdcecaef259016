package record

import (
	"fmt"
	"time"
)

// Gap says which keys a store no longer protects: a retry of one will run again.
type Gap struct {
	// Lost is "etcd" or "archive", and empty if nothing was lost.
	Lost string `json:"lost"`
	// Keys that finished between these times may be missing. A zero From means
	// since the store began.
	From  time.Time `json:"from,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Open tells that attempts and dead letters that were open at From may be
	// missing too, however old.
	Open bool `json:"open"`
	// StoppedAt is set by a restore from a backup of a stopped store, and is that backup's
	// time. Nothing is lost, unless the store ran again after it.
	StoppedAt time.Time `json:"stopped_at,omitzero"`
	// Damaged counts the values that were damaged when a restored backup was taken.
	Damaged int `json:"damaged,omitempty"`
}

func (g Gap) String() string {
	if g.Lost == "" && !g.StoppedAt.IsZero() {
		return "the backup has every key, since the store was stopped at " + g.StoppedAt.Format(time.RFC3339) +
			"; only if it ran again after that are its later keys unprotected"
	}
	if g.Lost == "" {
		return "the two tiers agree, and show no loss"
	}
	from := "the store's first day"
	if !g.From.IsZero() {
		from = g.From.Format(time.RFC3339)
	}
	text := fmt.Sprintf("the %s tier lost data: keys that finished from %s to %s are unprotected", g.Lost, from, g.Until.Add(time.Second-1).Format(time.RFC3339))
	if g.Open {
		text += ", as are attempts and dead letters that were open in that time"
	}
	return text + "; a retry of one may run again"
}

// ReopenOptions adjust Reopen.
type ReopenOptions struct {
	// DryRun only says what was lost.
	DryRun bool
	// EtcdRestored declares that etcd went back to a snapshot. The tiers can't show
	// that if nothing was archived since the snapshot, or if there is no archive.
	EtcdRestored bool
}

// BackupInfo describes a backup.
type BackupInfo struct {
	// At is when it began. It has every key that was claimed before then.
	At time.Time `json:"at"`
	// Open, Finished and Logs count each record and each verdict once.
	Open     int `json:"open"`
	Finished int `json:"finished"`
	Logs     int `json:"logs"`
	// Hot and Archived are the finished records from each tier. A recent one is in both.
	Hot      int `json:"hot"`
	Archived int `json:"archived"`
	// Damaged counts the values that were damaged in the store.
	Damaged int `json:"damaged,omitempty"`
	// Stopped tells that no runner ran while it was taken.
	Stopped bool `json:"stopped,omitempty"`
}
