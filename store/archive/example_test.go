package archive_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/embedded"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// Packages lone and cluster do this for the usual pairs of etcd and archive.
func ExampleOpenSQLite() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "idem"))
	defer os.RemoveAll(dir)
	etcd := must(embedded.Start(ctx, embedded.Config{Dir: dir}))
	defer etcd.Close()

	db := must(archive.OpenSQLite(embedded.ArchivePath(dir, store.DefaultNamespace)))
	defer db.Close()
	s := must(store.Open(ctx, etcd.Client(), db, store.Config{Create: true}))
	fmt.Println("created:", s.Created())
	// Output: created: true
}
