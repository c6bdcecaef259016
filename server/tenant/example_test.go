package tenant_test

import (
	"fmt"
	"log"
	"net/http"

	"github.com/idem/idem/server/tenant"
)

func ExampleRules() {
	rules, err := tenant.New("header:x-shop", tenant.Config{})
	if err != nil {
		log.Fatal(err)
	}
	guests, err := rules.Func("header:X-Guest")
	if err != nil {
		log.Fatal(err)
	}

	r := &http.Request{RemoteAddr: "127.0.0.1:4000", Header: http.Header{"X-Shop": {"acme"}, "X-Guest": {"acme"}}}
	shop, _ := rules.Main()(r)
	guest, _ := guests(r)
	fmt.Println(rules, shop, guest)
	// Output: header:X-Shop acme @header:X-Guest=acme
}
