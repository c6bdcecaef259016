package config

import (
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// Planning connects to nothing, so these addresses get no traffic.
func TestTheUpstreamIsNotIdemItself(t *testing.T) {
	type row struct {
		upstream, flag, listener string
		own                      bool
	}
	rows := []row{
		{"http://127.0.0.1:8080", "listen", "127.0.0.1:8080", true},
		{"http://LOCALHOST.:8080/api", "listen", "127.0.0.1:8080", true},
		{"http://0.0.0.0:8080", "listen", "localhost:8080", true},
		{"http://[::1]:8080", "listen", "127.0.0.1:8080", true},
		{"http://[::ffff:127.0.0.1]:08080", "listen", "127.0.0.1:8080", true},
		{"http://127.0.0.2:8080", "listen", "[::]:8080", true},
		{"http://localhost", "listen", ":80", true},
		{"https://localhost", "listen", "0.0.0.0:443", true},
		{"http://localhost:9000", "admin-listen", ":9000", true},
		{"http://localhost:9001", "api-listen", ":9001", true},
		{"http://127.0.0.1:3000", "listen", ":8080", false},
		{"https://localhost", "listen", ":80", false},
		{"http://127.0.0.2:8080", "listen", "127.0.0.1:8080", false},
		{"http://203.0.113.9:8080", "listen", ":8080", false},
	}
	interfaces, err := net.InterfaceAddrs()
	require.NoError(t, err)
	for _, address := range interfaces {
		rows = append(rows, row{"http://" + net.JoinHostPort(address.(*net.IPNet).IP.String(), "8080"), "listen", ":8080", true})
	}
	if name, err := os.Hostname(); err == nil && len(addresses(name)) > 0 {
		rows = append(rows, row{"http://" + name + ":8080", "listen", name + ":8080", true})
	}
	tokens := write(t, "tokens", "0123456789abcdef0123456789abcdef acme\n")
	for _, r := range rows {
		_, err := plan(nil, "--tenant=single", "--api-listen=:0", "--api-tokens", tokens, "--upstream", r.upstream, "--"+r.flag, r.listener)
		if r.own {
			require.ErrorContains(t, err, "--upstream: that is idem's own --"+r.flag, r)
		} else {
			require.NoError(t, err, r)
		}
	}
}
