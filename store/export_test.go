package store

import "github.com/idem/idem/store/internal/cold"

// The tests put a tap between the store and its archive, which takes these names.
type (
	Progress = cold.Progress
	Row      = cold.Row
	LogRow   = cold.LogRow
	Batch    = cold.Batch
	RowQuery = cold.RowQuery
)
