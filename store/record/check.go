package record

// CauseDamaged is the Cause of a record that could not be read. It shows as IN_DOUBT, with
// whatever could be made out of it, and no response.
const CauseDamaged = "its stored record is damaged"

// CheckOptions adjust a check of a store.
type CheckOptions struct {
	// DryRun repairs nothing.
	DryRun bool
	// AcceptLoss gives up on what can't be repaired. A damaged response is dropped as if it
	// had expired, and a finished record with no sound receipt is closed as IN_DOUBT.
	AcceptLoss bool
	// Progress, if set, is called often with what is being read, and the share of it that
	// is done. The share is 0 if it is not known.
	Progress func(what string, done float64)
}

// CheckReport is what a check found.
type CheckReport struct {
	// Checked counts the values and rows that were read. Format 1 wrote Unsummed of them,
	// so those have no checksum.
	Checked  int `json:"checked"`
	Unsummed int `json:"unsummed"`
	// Damaged includes Repaired.
	Damaged  int `json:"damaged"`
	Repaired int `json:"repaired"`
	// Findings has the first MaxFindings of the damaged ones.
	Findings []Finding `json:"findings"`
}

// MaxFindings bounds CheckReport.Findings.
const MaxFindings = 1000

// Finding is one damaged value, row or index.
type Finding struct {
	// Where is "etcd", "archive" or "index".
	Where string `json:"where"`
	// ID is that of the record that it belongs to, if that is known.
	ID      ID     `json:"id,omitzero"`
	Problem string `json:"problem"`
	// Open tells that it is part of an unfinished record, which a verdict settles.
	Open     bool `json:"open,omitempty"`
	Repaired bool `json:"repaired"`
}
