package cluster_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/cluster"
	"github.com/idem/idem/store/dial"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// This needs an etcd cluster and PostgreSQL, so tests only compile it.
func ExampleOpen() {
	etcd := dial.Config{Endpoints: strings.Split(os.Getenv("ETCD_ENDPOINTS"), ",")}
	config := store.Config{Namespace: "shop", Create: os.Getenv("FIRST_START") != ""}
	runner := must(cluster.Open(context.Background(), etcd, os.Getenv("ARCHIVE_URL"), config, store.RunnerConfig{}))
	defer runner.Close()
	// Pass runner to server.Middleware or flow.Once.
}

// Services that share an etcd must not share their keys by accident.
func ExampleOpen_namespace() {
	_, err := cluster.Open(context.Background(), dial.Config{}, "postgres://db/idem", store.Config{}, store.RunnerConfig{})
	fmt.Println(err)
	// Output: invalid argument: set Config.Namespace to a name of this service's own, since others may share the etcd
}
