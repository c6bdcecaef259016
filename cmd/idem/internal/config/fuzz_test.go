package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
)

// FuzzFile checks that each mistake in a config file is tied to a place in it. It makes no plan,
// since that would read the files and look up the hosts that the input names.
func FuzzFile(f *testing.F) {
	f.Add(gatewayLines + "wait: 1d\nmax_body: 1.5MiB\ntrusted-proxies: [10.0.0.0/8, '::1']\nsqltx: a=b.db\n")
	f.Add("---\nroutes:\n- &r {match: 'POST /a/{id}', key-field: [/a, /b/*], labels: {order: 'body:/id'}}\n- {<<: [*r], match: a.example/b/, webhook: on}\n")
	f.Add("routes:\n- match: PUT /\n  scope-headers: A, B\n  ignore-fields: [/x~1]\n  final-statuses: [402]\n  key-query: k\n")
	f.Add("&a {<<: *a}")
	path := filepath.Join(f.TempDir(), "idem.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		s := New()
		if err := s.Load([]string{"IDEM_CONFIG=" + path}); err != nil {
			var mistake *Error
			require.ErrorAs(t, err, &mistake)
			require.True(t, strings.HasPrefix(mistake.Where, path), mistake.Where)
			return
		}
		var gateway server.Config
		for _, r := range s.routes {
			gateway.Routes = append(gateway.Routes, r.Route)
		}
		if err := gateway.Validate(); err != nil {
			var mistake *server.ConfigError
			require.ErrorAs(t, err, &mistake)
			require.NotNil(t, s.routes[mistake.Route].flags.Lookup(settingOf[mistake.Field]), mistake.Field)
		}
	})
}
