// Package identity tells which record a request belongs to.
//
// A Scheme is one set of routes, tenant rules, key sources and scope headers. It gives a
// request its identity in three steps, between which a front end can pass or refuse it:
// Scheme.Match, Match.Key and Match.Identify. None of them changes the request, answers
// it or asks the store, so one request can be evaluated under several schemes.
package identity

import (
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/idem/idem/server/internal/spelling"
	"github.com/idem/idem/store/protocol"
)

// MaxEndpoint bounds the method, path and scope headers, which every record stores.
const MaxEndpoint = 2048

// Identity is what a record's id is made of.
type Identity struct{ Tenant, Endpoint, Key string }

// Identify adds the tenant and the endpoint to a key that Key has found in r. Its error
// is a *protocol.Problem, or the tenant function's own. That function may read r's body.
func (m Match) Identify(r *http.Request, key string) (Identity, error) {
	endpoint, err := m.Endpoint(r)
	if err != nil {
		return Identity{}, err
	}
	tenant, err := m.Rule.Tenant(r)
	switch {
	case err != nil:
		return Identity{}, err
	case tenant == "":
		return Identity{}, protocol.NewProblem(protocol.UnknownTenant, "")
	}
	return Identity{Tenant: tenant, Endpoint: endpoint, Key: key}, nil
}

// Endpoint is Identity.Endpoint. Its error is a *protocol.Problem.
func (m Match) Endpoint(r *http.Request) (string, error) {
	endpoint := m.endpoint(r)
	switch {
	case m.ambiguous:
		return "", protocol.NewProblem(protocol.AmbiguousPath, "")
	case len(endpoint) > MaxEndpoint:
		return "", protocol.Problemf(protocol.TooLarge, "The method, path and scope headers may have %d bytes. Send shorter ones.", MaxEndpoint)
	}
	return endpoint, nil
}

// endpoint writes the method, the path and the scope headers that the request has,
// as in "POST /v1/charges Stripe-Account=acct_1". It is hashed into the record's
// id, so it is part of the stored format.
func (m Match) endpoint(r *http.Request) string {
	endpoint := m.method + " " + spelling.Join(m.segments)
	for _, name := range m.Rule.scope {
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
