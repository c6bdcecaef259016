package postgres_test

import (
	"fmt"
	"log"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive/postgres"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A replica in this region serves look-ups. Opening it makes no connection yet.
func ExampleOpen() {
	replica := must(postgres.Open("postgres://idem@127.0.0.1/idem", "shop"))
	defer replica.Close()
	config := store.Config{Namespace: "shop", Replica: replica} // Pass it to cluster.Open.
	fmt.Println(config.Namespace, "has a replica:", config.Replica != nil)
	// Output: shop has a replica: true
}
