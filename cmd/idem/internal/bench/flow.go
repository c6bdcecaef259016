package bench

import (
	"context"
	"strconv"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
)

// StepResultSize is the size of each step's result, as JSON.
const StepResultSize = 100

// checkouts returns what runs one flow of o.Steps steps for a key.
func checkouts(runner *store.Runner, o Options) (func(context.Context, string) error, error) {
	const quotes = 2
	result, response := string(body(StepResultSize-quotes)), string(body(max(0, o.ResponseSize-quotes)))
	work := func(context.Context, string) (string, error) { return result, nil }
	checkout, err := flow.New(runner, "bench", func(r *flow.Run, _ string) (string, error) {
		for n := range o.Steps {
			if _, err := flow.Step(r, "step "+strconv.Itoa(n+1), work); err != nil {
				return "", err
			}
		}
		return response, nil
	})
	if err != nil {
		return nil, err
	}
	checkout = checkout.For(tenant)
	return func(ctx context.Context, key string) error {
		_, err := checkout.Run(ctx, key, key)
		return err
	}, nil
}
