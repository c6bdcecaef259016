package lease_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/idem/idem/lease"
	"github.com/idem/idem/store/embedded"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func ExampleOwner_Lead() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	dir := must(os.MkdirTemp("", "idem"))
	defer os.RemoveAll(dir)
	etcd := must(embedded.Start(ctx, embedded.Config{Dir: dir}))
	defer etcd.Close()

	owner := lease.Start(ctx, etcd.Client(), lease.Config{Prefix: "/owners/", TTL: time.Minute})
	defer owner.Close()
	owner.Lead(ctx, "/leaders/sweep", func(context.Context) {
		fmt.Println("sweeping")
		stop()
	})
	// Output: sweeping
}
