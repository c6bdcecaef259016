package sqltx

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/idem/idem/store"
)

// finds is Reconciler.Finds.
func (e *Effects[T]) finds(ctx context.Context, attempt store.Attempt) (bool, error) {
	if who, asked := ctx.Value(whoKey{}).(*table); asked {
		*who = e
		return false, nil
	}
	if e.answered.has(attempt.ID) {
		return true, nil
	}
	var status sql.NullInt64
	if err := e.db.queryRow(ctx, statusSQL, attempt.ID.String()).Scan(&status); err != nil && !errors.Is(err, sql.ErrNoRows) {
		return false, fmt.Errorf("sqltx: read the attempt's row: %w", err)
	}
	return status.Valid, nil
}

// recentIDs remembers ids until others take their slots. The store asks for a row right
// after its commit, so few are forgotten by then, and those only cost a read.
type recentIDs [1024]atomic.Pointer[store.ID]

func (r *recentIDs) slot(id store.ID) *atomic.Pointer[store.ID] {
	return &r[int(binary.BigEndian.Uint16(id[len(id)-2:]))%len(r)]
}

func (r *recentIDs) add(id store.ID) { r.slot(id).Store(&id) }

func (r *recentIDs) has(id store.ID) bool {
	found := r.slot(id).Load()
	return found != nil && *found == id
}
