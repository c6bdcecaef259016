package embedded_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/idem/idem/store/embedded"
)

func ExampleStart() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "idem-example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	member, err := embedded.Start(ctx, embedded.Config{Dir: dir})
	if err != nil {
		log.Fatal(err)
	}
	defer member.Close()

	// Pass member.Client() to store.Open.
	list, err := member.Client().MemberList(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("members:", len(list.Members))
	// Output: members: 1
}
