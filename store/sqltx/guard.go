package sqltx

import (
	"context"
	"errors"
	"sync"
)

// ErrTxEnded means that the work's transaction ended early, so that its later
// statements failed. Either the work sent a COMMIT or a ROLLBACK, which is refused, or
// SQLite rolled back by itself. None of the work's changes are kept.
var ErrTxEnded = errors.New("sqltx: the transaction was ended before its row was written")

// guard keeps the work's statements inside its transaction. Once a transaction has
// ended, a database commits each further statement by itself. Those changes would have
// no row, so the reconciler would call them "no effect".
type guard struct {
	dialect Dialect
	// open, if set, asks the database whether the transaction is still open.
	open func() (bool, error)

	mu    sync.Mutex
	ended bool
}

// pass calls send with the reason to refuse the query, or with nil. It holds a lock
// meanwhile, so that no other statement can end the transaction after the check.
func (g *guard) pass(send func(refusal error), query string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.ended = g.ended || endsTransaction(query, g.dialect)
	var refusal error
	if !g.ended && g.open != nil {
		var open bool
		open, refusal = g.open()
		g.ended = !open && refusal == nil
	}
	if g.ended {
		refusal = ErrTxEnded
	}
	send(refusal)
}

// intact returns nil if all that the work did is in the open transaction.
func (g *guard) intact() (err error) {
	g.pass(func(refusal error) { err = refusal }, "")
	return err
}

// guarded returns what send does, unless the guard refuses the query.
func guarded[R any](g *guard, query string, send func() (R, error)) (result R, err error) {
	g.pass(func(refusal error) {
		if err = refusal; err == nil {
			result, err = send()
		}
	}, query)
	return result, err
}

// refused is a context that has ended with an error of our choice. Only database/sql
// can put an error in a sql.Row, and it takes the context's.
type refused struct {
	context.Context
	err error
}

func refuse(ctx context.Context, err error) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return refused{ctx, err}
}

func (r refused) Err() error { return r.err }
