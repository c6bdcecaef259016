package record_test

import (
	"fmt"

	"github.com/idem/idem/store/record"
)

// One key has a record in each scope, and their ids start alike.
func ExampleNewID() {
	ours, theirs := record.NewID("acme", "POST /v1/charges", "order-1017"), record.NewID("globex", "POST /v1/charges", "order-1017")
	fmt.Println(ours == theirs, string(ours.KeyPrefix()) == string(theirs.KeyPrefix()))
	// Output: false true
}
