package flow_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/lone"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A consumer gets one order twice, and then its key with another amount.
func ExampleOnce() {
	dir := must(os.MkdirTemp("", "idem"))
	defer os.RemoveAll(dir)
	runner := must(lone.Open(context.Background(), dir, store.Config{Create: true}, store.RunnerConfig{}))
	defer runner.Close()

	type Order struct {
		ID     string
		Amount int
	}
	charge := must(flow.Once(runner, "charge", func(ctx context.Context, key string, o Order) (string, error) {
		fmt.Println("charging", o.Amount) // Give the provider key, and add a flow.Lookup that finds the charge by it.
		return "ch_1", nil
	}))
	for _, message := range []Order{{"1017", 50}, {"1017", 50}, {"1017", 500}} {
		receipt, err := charge.Run(context.Background(), message.ID, message)
		fmt.Printf("%s %q\n", flow.DispositionOf(err), receipt)
	}
	// Output:
	// charging 50
	// ack "ch_1"
	// ack "ch_1"
	// park ""
}

// Undoing a step is one more step.
func ExampleNew() {
	dir := must(os.MkdirTemp("", "idem"))
	defer os.RemoveAll(dir)
	runner := must(lone.Open(context.Background(), dir, store.Config{Create: true}, store.RunnerConfig{}))
	defer runner.Close()

	effect := func(f *flow.Run, name string, answer error) error {
		_, err := flow.Step(f, name, func(context.Context, string) (struct{}, error) {
			fmt.Println(name)
			return struct{}{}, answer
		})
		return err
	}
	checkout := must(flow.New(runner, "checkout", func(f *flow.Run, item string) (string, error) {
		if err := effect(f, "reserve", nil); err != nil {
			return "", err
		}
		err := effect(f, "authorise", flow.Decline("no funds"))
		if _, declined := errors.AsType[*flow.Declined](err); declined {
			_ = effect(f, "release", nil) // If it fails, the flow can't finish, and is resumed.
		}
		return item, err
	}))
	for range 2 {
		_, err := checkout.Run(context.Background(), "order-1017", "a book")
		fmt.Println(err)
	}
	// Output:
	// reserve
	// authorise
	// release
	// declined: no funds
	// declined: no funds
}
