package backend

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/dial"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/storetest/testenv"
)

func TestAGatewayMakesNoSecondStore(t *testing.T) {
	log, certs, address := slog.New(slog.DiscardHandler), t.TempDir(), testenv.FreeAddress(t)
	peers := []embedded.Peer{{Name: "us", URL: "https://" + testenv.FreeAddress(t)}}
	_, err := embedded.CreateCerts(certs, peers, "web")
	require.NoError(t, err)
	member, err := embedded.Start(t.Context(), embedded.Config{
		Dir: t.TempDir(), Name: "us", Peers: peers, TLS: embedded.CertsIn(certs, "us"), ListenGateways: address, Logger: log,
	})
	require.NoError(t, err)
	defer member.Close()
	_, err = store.Open(t.Context(), member.Client(), nil, store.Config{Create: true})
	require.NoError(t, err)

	own := embedded.CertsIn(certs, "web")
	check := func(namespace string) error {
		spec := &config.Store{
			Etcd:    dial.Config{Endpoints: []string{address}, CACert: own.CA, Cert: own.Cert, Key: own.Key, Logger: log},
			Archive: config.ArchiveNone, Config: store.Config{Namespace: namespace, Logger: log},
		}
		b, err := Start(t.Context(), spec)
		require.NoError(t, err)
		defer b.Close()
		return b.CheckNamespace(t.Context(), &config.Plan{Store: spec, Settings: config.New()})
	}
	require.NoError(t, check(store.DefaultNamespace))
	require.ErrorContains(t, check("payments"), `the embedded cluster has ["default"]`)
}
