package client_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"

	"github.com/idem/idem/server/client"
)

// Callers store nothing but the inputs, so this value may never change.
func ExampleDeriveKey() {
	fmt.Println(client.DeriveKey("user_7", "cart_42", 1))
	// Output: d73f6e4c9db3a9e6a78ace4406ee2f37123e5db4af496c330d3450560bacb983
}

func ExampleTransport() {
	var tries atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if tries.Add(1) == 1 {
			panic(http.ErrAbortHandler) // the first response is lost
		}
		w.WriteHeader(http.StatusCreated)
	}))
	defer api.Close()

	req, err := http.NewRequest(http.MethodPost, api.URL+"/v1/charges", strings.NewReader("amount=500"))
	if err != nil {
		log.Fatal(err)
	}
	req.Header.Set(client.KeyHeader, client.DeriveKey("user_7", "cart_42", 1))
	resp, err := (&http.Client{Transport: &client.Transport{}}).Do(req)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(client.OutcomeOf(resp), "after", tries.Load(), "tries")
	// Output: succeeded after 2 tries
}
