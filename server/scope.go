package server

import (
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/idem/idem/server/internal/spelling"
)

// endpoint writes the method, the path and the scope headers that the request has,
// as in "POST /v1/charges Stripe-Account=acct_1". It is hashed into the record's
// id, so it is part of the stored format.
func (m match) endpoint(method string, r *http.Request) string {
	endpoint := method + " " + spelling.Join(m.segments)
	for _, name := range m.route.ScopeHeaders {
		value := strings.Join(r.Header[name], ", ")
		if name == "Host" {
			value = normalHost(r.Host)
		}
		if value != "" {
			endpoint += " " + name + "=" + url.QueryEscape(value)
		}
	}
	return endpoint
}

// normalHost leaves out the port, which differs between instances of one service.
func normalHost(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}
