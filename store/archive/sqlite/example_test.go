package sqlite_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive/sqlite"
	"github.com/idem/idem/store/embedded"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// Package lone does this, and starts a runner too.
func ExampleOpen() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "idem"))
	defer os.RemoveAll(dir)
	etcd := must(embedded.Start(ctx, embedded.Config{Dir: dir}))
	defer etcd.Close()

	db := must(sqlite.Open(embedded.ArchivePath(dir, store.DefaultNamespace)))
	defer db.Close()
	s := must(store.Open(ctx, etcd.Client(), db, store.Config{Create: true}))
	fmt.Println("created:", s.Created())
	// Output: created: true
}
