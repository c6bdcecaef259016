package recovery

import (
	"context"
	"fmt"
	"time"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// callTimeout bounds one question to a reconciler, and one delivery of an event.
const callTimeout = 30 * time.Second

// callApp calls the user's function with a time limit, and survives its panic. The error then
// names whose it was, and leaves out the value, which may quote a body.
func callApp(ctx context.Context, whose string, call func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the %s panicked with a %T", whose, value)
		}
	}()
	return call(ctx)
}

func ask(ctx context.Context, reconciler record.Reconciler, letter *state.Record) (v record.Verdict, err error) {
	err = callApp(ctx, "reconciler", func(ctx context.Context) (err error) {
		v, err = reconciler.Ask(ctx, letter.Record)
		return err
	})
	return v, err
}
