package sqltx

import (
	"context"
	"fmt"

	"github.com/idem/idem/store"
)

// table is an Effects of any transaction type.
type table interface {
	// locate returns a text that is the same for every way to reach one table.
	locate(ctx context.Context) (string, error)
}

// whoKey marks a call of Reconciler.Finds that only asks whose reconciler it is. A
// reconciler consists of functions, which can't be compared. The value is a *table.
type whoKey struct{}

func (e *Effects[T]) locate(ctx context.Context) (place string, err error) {
	err = e.db.queryRow(ctx, locateSQL(e.dialect)).Scan(&place)
	return place, err
}

// checkReconciler refuses a store that would ask another database about this one's
// work. That database has no row of it, and would answer "no effect".
func (e *Effects[T]) checkReconciler(ctx context.Context, s *store.Store) error {
	name := e.config.Name
	reconciler, known := s.Reconciler(name)
	if !known || !reconciler.Fences {
		return fmt.Errorf("sqltx: %w: store.Config.Reconcilers lacks this database's Reconciler, %q", store.ErrInvalid, name)
	}
	var theirs table
	if reconciler.Finds != nil {
		_, _ = reconciler.Finds(context.WithValue(ctx, whoKey{}, &theirs), store.Attempt{}) // the answer is in theirs
	}
	if _, same := e.aliases.Load(theirs); same || theirs == nil || theirs == table(e) {
		return nil
	}
	here, err := e.locate(ctx)
	var there string
	if err == nil {
		there, err = theirs.locate(ctx)
	}
	switch {
	case err != nil:
		return fmt.Errorf("sqltx: %w: compare this database with that of reconciler %q: %w", store.ErrUnavailable, name, err)
	case here != there:
		return fmt.Errorf("sqltx: %w: the store's reconciler %q is another database's: give each database its own Config.Name", store.ErrInvalid, name)
	}
	e.aliases.Store(theirs, nil)
	return nil
}
