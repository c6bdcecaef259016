package record

import "time"

// Status is the state of a store, for operators.
type Status struct {
	Namespace  string     `json:"namespace"`
	Identity   string     `json:"identity"`
	Format     int        `json:"format"`
	TenantRule string     `json:"tenant_rule"`
	Encrypted  bool       `json:"encrypted"`
	Distrusted []Distrust `json:"distrusted"`
	Scopings   []Scoping  `json:"scopings"`

	Members []Member `json:"members"`
	// Owners are the running processes, and Leaders the one that has each job.
	Owners  []OwnerInfo          `json:"owners"`
	Leaders map[string]OwnerInfo `json:"leaders"`

	// The version and sizes are those of the member that answered. They are zero
	// if the etcd user may not read them.
	EtcdVersion string   `json:"etcd_version"`
	Revision    int64    `json:"revision"`
	DBSize      int64    `json:"db_size"`
	DBInUse     int64    `json:"db_in_use"`
	Quota       int64    `json:"quota"`
	Alarms      []string `json:"alarms"`
	// Compacted tells whether etcd has ever compacted. If it never does, it fills up.
	Compacted bool `json:"compacted"`

	Processing  int `json:"processing"`
	DeadLetters int `json:"dead_letters"`
	// OverShare has the tenants whose new keys wait or are refused.
	OverShare []Excess `json:"over_share"`
	// Events is how many wait for their receiver, and nil unless the store notes them.
	Events *int64 `json:"events_waiting"`
	// Hot counts the finished records in etcd.
	Hot int64 `json:"hot"`
	// Archive is nil for archive none.
	Archive *ArchiveStatus `json:"archive"`
}

// Member is one member of etcd.
type Member struct {
	ID       string   `json:"id"`
	Name     string   `json:"name"`
	PeerURLs []string `json:"peer_urls"`
	Leader   bool     `json:"leader"`
	Learner  bool     `json:"learner"`
}

// ArchiveStatus says how far the archive has come.
type ArchiveStatus struct {
	CopiedThrough int64 `json:"copied_through"`
	Horizon       int64 `json:"horizon"`
	// LagSeconds is the age of the oldest record that it lacks, from a sample of
	// etcd's records if there are many.
	LagSeconds float64 `json:"lag_seconds"`
	// ReplicaBehind is how many revisions the slowest replica in use lacks. ReplicaPassed
	// tells that etcd has let go of some of those, so that only the primary has them.
	ReplicaBehind int64 `json:"replica_behind"`
	ReplicaPassed bool  `json:"replica_passed"`
	// Err says why the archive can't be used. It is empty if it can.
	Err string `json:"error,omitempty"`
}

// OwnerInfo describes the holder of a lease.
type OwnerInfo struct {
	// Lease is in hex, as etcdctl shows it.
	Lease     string    `json:"lease,omitempty"`
	Host      string    `json:"host"`
	PID       int       `json:"pid"`
	Region    string    `json:"region,omitempty"`
	StartedAt time.Time `json:"started_at"`
	// Remote marks the lease of one claim of the key API. Host granted it.
	Remote bool `json:"remote,omitempty"`
}
