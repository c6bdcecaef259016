package protocol_test

import (
	"fmt"
	"net/http"

	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/record"
)

func ExamplePolicy_Judge() {
	policy := protocol.Policy{http.StatusConflict: record.NoEffect}
	for _, status := range []int{201, 402, 409, 429, 500} {
		outcome, _ := policy.Judge(protocol.Answer{Status: status})
		fmt.Println(status, outcome)
	}
	// Output:
	// 201 executed
	// 402 executed
	// 409 no_effect
	// 429 no_effect
	// 500 unknown
}
