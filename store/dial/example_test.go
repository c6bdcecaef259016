package dial_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/idem/idem/store/dial"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// This needs an etcd cluster, so tests only compile it.
func ExampleDial() {
	client := must(dial.Dial(context.Background(), dial.Config{Endpoints: strings.Split(os.Getenv("ETCD_ENDPOINTS"), ",")}))
	defer client.Close()
	fmt.Println("the nearest member is", client.Endpoints()[0])
}

func ExampleConfig_Validate() {
	fmt.Println(dial.Config{Endpoints: []string{"https://etcd-1:2379", "http://etcd-2:2379"}}.Validate())
	// Output: invalid etcd settings: the endpoints mix http and https
}
