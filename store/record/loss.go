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
}

func (g Gap) String() string {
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
	// A record that moved between tiers meanwhile is counted in each.
	Open     int `json:"open"`
	Hot      int `json:"hot"`
	Archived int `json:"archived"`
	Logs     int `json:"logs"`
}
