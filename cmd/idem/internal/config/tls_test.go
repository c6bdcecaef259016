package config

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/embedded"
)

func TestARenewedCertificateIsPickedUpOnceItIsWhole(t *testing.T) {
	dir := t.TempDir()
	_, err := embedded.CreateCerts(dir, []embedded.Peer{{Name: "old", URL: "https://old.example:1"}, {Name: "new", URL: "https://new.example:1"}})
	require.NoError(t, err)
	inUse, renewed := embedded.CertsIn(dir, "old"), embedded.CertsIn(dir, "new")
	// Each of these servers looks at the files again on its first handshake.
	start := func() *Plan { return mustPlan(t, gatewayLines, nil, "--tls-cert", inUse.Cert, "--tls-key", inUse.Key) }
	during, after := start(), start()
	presented := func(p *Plan) []string {
		cert, err := p.TLS.GetCertificate(nil)
		require.NoError(t, err)
		return cert.Leaf.DNSNames
	}

	require.NoError(t, os.Rename(renewed.Cert, inUse.Cert))
	require.Contains(t, presented(during), "old.example")
	require.NoError(t, os.Rename(renewed.Key, inUse.Key))
	require.Contains(t, presented(after), "new.example")
}
