package sqlconn_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/idem/idem/store/sqlconn"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func ExampleOpen() {
	dir := must(os.MkdirTemp("", "idem"))
	defer os.RemoveAll(dir)
	target := filepath.Join(dir, "ledger.db") // or a postgres:// URL
	if err := sqlconn.CreateSQLite(context.Background(), target); err != nil {
		log.Fatal(err)
	}
	db := must(sqlconn.Open(target))
	defer db.Close()

	var mode string
	err := db.QueryRow("PRAGMA journal_mode").Scan(&mode)
	fmt.Println(mode, err)
	// Output: wal <nil>
}
