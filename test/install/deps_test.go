//go:build unix

package install

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// asImported makes go see the root module as an importer does, without test/.
var asImported = []string{"GOWORK=off"}

// Go raises an importer's version of every module that our go.mod lists, even one
// that only a test uses.
func TestImportersKeepTheirVersions(t *testing.T) {
	required := read(t, root, "go.mod")
	for _, name := range []string{"gin-gonic", "go-chi", "go-redis", "stripe", "toxiproxy", "porcupine", "chromedp", "kin-openapi", module + "/test"} {
		assert.NotContains(t, required, name, "move the test that imports it to test/")
	}
	// An importer's go mod tidy loads our packages' tests too.
	run(t, root, asImported, "go", "list", "-deps", "-test", "./...")
}

// Otherwise the tests would pass on other versions than those that users build.
func TestWorkspaceBuildsTheReleasedVersions(t *testing.T) {
	list := []string{"go", "list", "-deps", "-f", "{{with .Module}}{{.Path}} {{.Version}}{{end}}", "./cmd/idem"}
	versions := func(env []string) []string {
		return slices.Compact(slices.Sorted(strings.SplitSeq(run(t, root, env, list...), "\n")))
	}
	require.Equal(t, versions(asImported), versions(nil), "test/go.mod raises a version: raise it in go.mod too")
}

func TestPackagesLinkOnlyWhatTheyNeed(t *testing.T) {
	const sqlite, postgres, etcdServer = "modernc.org/sqlite", "github.com/jackc/pgx", "go.etcd.io/etcd/server"
	const connect = "connectrpc.com/connect"
	for pkg, unwanted := range map[string][]string{
		"store":                  {sqlite, postgres, etcdServer},
		"store/dial":             {sqlite, postgres, etcdServer},
		"store/archive/postgres": {sqlite, etcdServer},
		"store/archive/sqlite":   {postgres, etcdServer},
		"store/sqltx":            {sqlite, etcdServer},
		"store/embedded":         {sqlite, postgres},
		"store/storetest":        {postgres, "github.com/stretchr/testify", "go.uber.org/goleak"},
		"store/cluster":          {sqlite, etcdServer},
		"store/lone":             {postgres},
		"store/flow":             {sqlite, postgres, etcdServer},
		"server":                 {sqlite, postgres, etcdServer, connect},
		"server/client":          {connect, "google.golang.org/grpc"},
		"server/idemgrpc":        {sqlite, postgres, etcdServer, connect},
		"server/idemconnect":     {sqlite, postgres, etcdServer},
		"server/gateway":         {sqlite, postgres, etcdServer},
	} {
		linked := run(t, root, asImported, "go", "list", "-deps", "./"+pkg)
		for _, name := range unwanted {
			assert.False(t, strings.Contains(linked, name), "%s links %s", pkg, name)
		}
	}
}
