//go:build unix

package install

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

func TestEachPublicPackageHasAnExample(t *testing.T) {
	packages := run(t, root, asImported, "go", "list", "-f", `{{if ne .Name "main"}}{{.ImportPath}}{{end}}`, "./...")
	checked := regexp.MustCompile(`(?s)\nfunc Example.*// Output:`)
	for pkg := range strings.FieldsSeq(strings.ReplaceAll(packages, module, "")) {
		// The packages below storetest are for idem's own tests.
		if strings.Contains(pkg, "/internal/") || strings.Contains(pkg, "/storetest/") {
			continue
		}
		found := false
		for _, file := range glob(t, root, pkg, "*_test.go") {
			// storetest needs a *testing.T, so one of its tests runs its example.
			found = found || checked.MatchString(read(t, file)) || pkg == "/store/storetest" && filepath.Base(file) == "example_test.go"
		}
		assert.True(t, found, "%s has no example with an output", pkg)
	}
}

func TestReadmeProgramWorks(t *testing.T) {
	programs := captures(regexp.MustCompile("(?ms)^```go\n(.*?)^```"), read(t, root, "README.md"))
	require.Len(t, programs, 1)
	const readmeAddress = `"127.0.0.1:8080"`
	require.Contains(t, programs[0], readmeAddress)
	dir, address := t.TempDir(), testenv.FreeAddress(t)
	source, binary := filepath.Join(dir, "main.go"), filepath.Join(dir, "shop")
	require.NoError(t, os.WriteFile(source, []byte(strings.Replace(programs[0], readmeAddress, `"`+address+`"`, 1)), 0o600))
	run(t, root, []string{goFlags(t)}, "go", "build", "-o", binary, source)

	refused := proc.Command{Path: binary, Dir: dir}.Run(t)
	require.NotZero(t, refused.Code)
	require.Contains(t, refused.Stderr, "no idem store")

	proc.Command{Path: binary, Dir: dir, Env: []string{"FIRST_START=1"}}.Start(t)
	testenv.Await(t, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	require.Contains(t, pay(t, "http://"+address+"/v1/charges", "order-1"), "charged")
}
