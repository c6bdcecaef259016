package store_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/embedded"
)

// A message that is delivered twice is charged once.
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

	etcd, err := embedded.Start(ctx, embedded.Config{Dir: dir})
	check(err)
	defer etcd.Close()
	cold, err := archive.OpenSQLite(embedded.ArchivePath(dir, store.DefaultNamespace))
	check(err)
	defer cold.Close()
	s, err := store.Open(ctx, etcd.Client(), cold, store.Config{Create: true})
	check(err)
	runner, err := s.Start(ctx, store.RunnerConfig{})
	check(err)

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
	check(runner.Shutdown(ctx))
	// Output:
	// charging
	// ch_1, replayed: false
	// ch_1, replayed: true
}
