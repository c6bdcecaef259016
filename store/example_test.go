package store_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/lone"
)

// Do is what the front ends are built on. For a queue consumer, see flow.Once.
func ExampleRunner_Do() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "idem")
	check(err)
	defer os.RemoveAll(dir)

	runner, err := lone.Open(ctx, dir, store.Config{Create: true}, store.RunnerConfig{})
	check(err)
	defer runner.Close()

	message := []byte(`{"order":"1042","amount":5000}`)
	request := store.Request{Tenant: "shop", Endpoint: "payouts", Key: "order-1042", Fingerprint: sha256.Sum256(message)}
	for range 2 {
		result, err := runner.Do(ctx, request, func(context.Context) store.Verdict {
			fmt.Println("charging")
			return store.Verdict{Outcome: store.Executed, Response: store.Response{Body: []byte("ch_1")}}
		})
		check(err)
		fmt.Printf("%s, replayed: %t\n", result.Response.Body, result.Replayed)
	}
	// Output:
	// charging
	// ch_1, replayed: false
	// ch_1, replayed: true
}
