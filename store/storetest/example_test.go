package storetest_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/storetest"
)

// A process crashes just after a charge. Another one finds the charge, and does not make it again.
func Example() {
	// In your package, name the function below TestSomething. An example has no *testing.T.
	_ = crashAfterTheCharge
}

func crashAfterTheCharge(t *testing.T) {
	var charges atomic.Int64
	register := func(runner *store.Runner) *flow.Flow[int, int64] {
		charge, err := flow.Once(runner, "charge",
			func(context.Context, string, int) (int64, error) { return charges.Add(1), nil },
			flow.Lookup(func(context.Context, string) (int64, bool, error) { return 1, charges.Load() > 0, nil }))
		if err != nil {
			t.Fatal(err)
		}
		return charge
	}
	env := storetest.NewEnv(t, storetest.WithoutWaitingRule())
	doomed := env.Start()
	env.CrashAt(doomed, storetest.AfterEffect, "once")
	if _, err := register(doomed).Run(t.Context(), "order-1017", 50); !errors.Is(err, store.ErrInDoubt) {
		t.Fatal(err)
	}

	survivor := register(env.Start())
	env.Await(survivor.ID("order-1017"), store.Completed)
	if charges.Load() != 1 {
		t.Fatal("charges:", charges.Load())
	}
}
