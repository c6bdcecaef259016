package record

// MoveProgress is how far the copy of an archive has come, in records. Total grows while the
// store runs.
type MoveProgress struct {
	Copied int64 `json:"copied"`
	Total  int64 `json:"total"`
}
