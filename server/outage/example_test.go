package outage_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/idem/idem/server/outage"
)

// One request's failure holds new keys back until a probe shows that the upstream is there.
func ExampleWatch() {
	answer := make(chan error)
	watch := outage.New(outage.Config{Probe: func(context.Context) error { return <-answer }})

	watch.Failed(errors.New("the connection broke"))
	fmt.Println("holds:", watch.Holds())
	answer <- nil
	fmt.Println("there:", watch.Confirm(context.Background()))
	// Output:
	// holds: true
	// there: true
}
