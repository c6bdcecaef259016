package lone_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/lone"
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

	// An empty directory may be a volume that is not mounted.
	_, err := lone.Open(context.Background(), dir, store.Config{}, store.RunnerConfig{})
	fmt.Println("no store:", errors.Is(err, store.ErrNoStore))

	runner := must(lone.Open(context.Background(), dir, store.Config{Create: true}, store.RunnerConfig{}))
	defer runner.Close()
	fmt.Println("created:", runner.Store().Created())
	// Output:
	// no store: true
	// created: true
}
