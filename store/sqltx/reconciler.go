package sqltx

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/idem/idem/store"
)

// askTimeout bounds one question to the reconciler, the wait for a connection included.
const askTimeout = 10 * time.Second

// Reconciler settles dead letters from the table. It must reach the very database
// that the work writes to. It also looks for the row of each success, so that the store
// stops believing its "no effect" on a route whose handler writes none.
func (e *Effects[T]) Reconciler() store.Reconciler {
	return store.Reconciler{Name: e.config.Name, Ask: e.ask, Fences: true, Finds: e.finds}
}

func (e *Effects[T]) ask(ctx context.Context, record store.Record) (store.Verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	fence := row{fingerprint: fingerprintColumn(record.Fingerprint), fence: record.Fence}
	if _, err := e.own(ctx, writeSQL, fence.values(record.ID)...); err != nil {
		return store.Verdict{}, fmt.Errorf("sqltx: fence the attempt out: %w", err)
	}
	// The write may have waited for the attempt's commit, which only a new statement
	// is sure to see.
	found, err := e.read(ctx, record.ID)
	switch {
	case err != nil:
		return store.Verdict{}, fmt.Errorf("sqltx: read the attempt's row: %w", err)
	case !found.answered() && found.fence < record.Fence:
		return store.Verdict{}, errors.New("sqltx: the row just written is not there: reads must go to the primary")
	case !found.answered():
		return store.Verdict{Outcome: store.NoEffect, Reason: "its transaction did not commit, and now cannot"}, nil
	case !found.matches(record.Fingerprint):
		return store.Verdict{Outcome: store.NoEffect, Reason: "a different request committed under this key, so this one cannot"}, nil
	}
	return found.verdict()
}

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
