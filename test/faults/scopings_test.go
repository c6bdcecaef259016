//go:build unix

package faults

import (
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// scoping is what differs between the config files that an instance may run with.
type scoping struct {
	// route is a setting of the routes of the ledger and of payouts. That of transfers never
	// changes, so that some of the bank's payments have only one id to look at.
	route string
	// auth has an auth service name the tenant of a payout, which is otherwise its credential.
	auth bool
}

const (
	accountHeader = "Stripe-Account"
	byAccount     = "scope-headers: [" + accountHeader + "]"
)

// scopings are dealt in turn to the instances that restart. All begin with the first.
var scopings = []scoping{{}, {auth: true}, {route: byAccount}, {route: "ignore-fields: [currency]", auth: true}}

const configFile = `tenant: %[1]s
routes:
  - match: POST ` + bankPath + `
    tenant: single
    self-service: true
  - match: POST ` + ledgerPath + `
    tenant: single
    self-service: true
    reconcile: sqltx
    %[2]s
  - match: POST ` + payoutPath + `
    self-service: %[3]t
    %[2]s
`

// configure takes effect when the instance next starts.
func (w *world) configure(t testing.TB, in *instance, s *scoping) {
	rule := "api-key"
	if s.auth {
		rule = "auth:" + w.upstream + authPath
	}
	require.NoError(t, os.WriteFile(in.path(configName), fmt.Appendf(nil, configFile, rule, s.route, s.auth), 0o600))
	in.scoping.Store(s)
}

// startRescoped starts an instance that has ended, with other routes or another tenant rule.
func (w *world) startRescoped(t testing.TB, in *instance) {
	for before := in.scoping.Load(); in.scoping.Load() == before; {
		w.lastScoping = (w.lastScoping + 1) % len(scopings)
		w.configure(t, in, &scopings[w.lastScoping])
	}
	w.rescopings++
	in.start(t)
}

// whoAmI is the auth service. Both credentials are one customer's.
func whoAmI(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Tenant-ID", "acme") }
