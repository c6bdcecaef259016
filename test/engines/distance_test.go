//go:build unix

package engines

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/test/netfault"
)

func proxy(t *testing.T, address string, fault netfault.Fault) string {
	var link netfault.Link
	link.Set(fault)
	return netfault.Proxy(t, netfault.Route{Network: "tcp", Address: address, Out: &link, Back: &link})
}

// In both cases a new connection takes longer than a look-up may.
func TestPaymentsGoOnWhenConnectingIsSlow(t *testing.T) {
	t.Parallel()
	server, certs := pgtest.Start(t), t.TempDir()
	_, err := embedded.CreateCerts(certs, []embedded.Peer{{Name: "db", URL: "https://127.0.0.1:1"}})
	require.NoError(t, err)
	files, address := embedded.CertsIn(certs, "db"), hostOf(t, server.URL)
	server.ServeTLS(t, files.Cert, files.Key)

	for role, hosts := range map[string]string{
		"far":          proxy(t, address, netfault.Fault{Delay: 90 * time.Millisecond}),
		"silent_first": proxy(t, address, netfault.Fault{Stall: true}) + "," + address,
	} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			pgtest.Exec(t, server.URL, "SET password_encryption = 'scram-sha-256'; CREATE ROLE "+role+" LOGIN PASSWORD 'secret'")
			pgtest.Exec(t, server.URL, "CREATE DATABASE "+role+" OWNER "+role)
			url := func(hosts string) string {
				return "postgres://" + role + ":secret@" + hosts + "/" + role + "?sslmode=verify-full&sslrootcert=" + files.CA
			}
			require.NoError(t, openPostgres(t, url(address)).Init(t.Context())) // This only saves time.
			s := onPostgres(t, url(hosts))
			runner := s.start(t)
			pay(t, runner, "before")
			pgtest.Exec(t, server.URL, "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = '"+role+"'")
			assert.False(t, pay(t, runner, "after").Replayed)
			s.awaitEviction(t)
		})
	}
}
