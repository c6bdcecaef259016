package sdk

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/client"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/netfault"
	"github.com/idem/idem/test/proc"
)

// debianPython is the one that sees Debian's packages.
const debianPython = "/usr/bin/python3"

// pythonProject is a directory outside the checkout, with the installed package and copies of
// its examples and tests.
type pythonProject string

func installPython(t *testing.T) pythonProject {
	const find = "import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))"
	if exec.Command(debianPython, "-c", find, "build", "ensurepip", "pip", "flask", "django", "fastapi", "uvicorn", "psycopg").Run() != nil {
		testenv.Missing(t, "Python lacks a module (Debian packages python3-build, -venv, -pip, -flask, -django, -fastapi, -uvicorn and -psycopg)")
	}
	source, dir := t.TempDir(), t.TempDir()
	require.NoError(t, os.CopyFS(source, os.DirFS("../../sdk/python")))
	for _, args := range [][]string{
		{"-m", "build", "--outdir", "built"},
		{"-m", "pip", "install", "--find-links", "built", "--target", filepath.Join(dir, "site"), "--only-binary", ":all:", "idem-sdk"},
	} {
		result := proc.Command{Path: debianPython, Args: args, Dir: source, Env: []string{"PIP_NO_INDEX=1"}}.Run(t)
		require.Zero(t, result.Code, result.Stdout+result.Stderr)
	}
	require.FileExists(t, filepath.Join(dir, "site", "idem", "py.typed"))
	for _, folder := range []string{"examples", "tests"} {
		require.NoError(t, os.Rename(filepath.Join(source, folder), filepath.Join(dir, folder)))
	}
	require.NoError(t, os.RemoveAll(filepath.Join(source, "src")))
	return pythonProject(dir)
}

func (p pythonProject) command(args ...string) proc.Command {
	return proc.Command{Path: debianPython, Args: args, Dir: string(p), Env: []string{fmt.Sprintf("PYTHONPATH=%s/site:%[1]s/examples:%[1]s/tests", p)}}
}

// unittest runs some of the package's own test modules.
func (p pythonProject) unittest(w *world, env []string, modules ...string) {
	command := p.command(append([]string{"-m", "unittest", "-v"}, modules...)...)
	command.Env = append(append(w.env(), env...), command.Env...)
	process := command.Start(w.t)
	// They take seconds, but a busy machine may need more than a process is usually given.
	testenv.Await(w.t, func() bool {
		select {
		case <-process.Exited():
			return true
		default:
			return false
		}
	}, "the tests to end")
	result := process.Wait(w.t)
	require.Zero(w.t, result.Code)
	require.Regexp(w.t, `Ran [1-9]\d* tests`, result.Stderr)
}

func TestPython(t *testing.T) {
	t.Parallel()
	project := installPython(t)
	run := func(name string, test func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}

	run("checkout", func(t *testing.T) { survivesCheckouts(t, project.command("examples/checkout.py")) })
	for _, framework := range []string{"flask", "django", "django_asgi", "fastapi"} {
		run(framework, func(t *testing.T) {
			survivesBehindPythonMiddleware(t, project.command("tests/frameworks.py", framework))
		})
	}
	run("key API", func(t *testing.T) {
		cases, err := filepath.Abs("../../sdk/cases.json")
		require.NoError(t, err)
		project.unittest(newWorld(t, checkoutRoute), []string{"IDEM_CASES=" + cases}, "test_cases", "test_once", "test_middleware")
	})
	run("flows", func(t *testing.T) { project.unittest(newWorld(t, checkoutRoute), nil, "test_flows") })
	run("gateway", func(t *testing.T) {
		address, database := testenv.FreeAddress(t), pgtest.Database(t)
		routes := checkoutRoute + "  - match: POST /ledger\n    reconcile: sqltx\n"
		w := newWorldAt(t, address, routes, "--sqltx", database, "--events", "http://"+address+"/idem")
		project.unittest(w, []string{"DATABASE_URL=" + database}, "test_handler", "test_client", "test_sqltx")
	})
}

// survivesBehindPythonMiddleware tests an app of tests/frameworks.py, which has no gateway.
func survivesBehindPythonMiddleware(t *testing.T, app proc.Command) {
	w := newWorld(t, checkoutRoute)
	running, url := w.start(app), "http://"+w.address+"/charges/"
	// settled asks more eagerly than Retry-After allows.
	settled := func(req func() *http.Request) (got answer) {
		testenv.Await(t, func() bool {
			got = send(direct, req())
			return got.status != http.StatusConflict && got.status != http.StatusServiceUnavailable
		}, "the key to be settled")
		return got
	}
	retry := func(name string) answer { return settled(func() *http.Request { return order(t, url, name) }) }
	assertCharged := func(name string, times int, got answer) {
		t.Helper()
		require.NoError(t, got.err)
		require.Equal(t, http.StatusCreated, got.status, got.body)
		assert.JSONEq(t, fmt.Sprintf(`{"id":"charge of %s"}`, name), got.body)
		assert.Len(t, w.provider.effects(name), times, name)
	}

	reached, release := w.provider.hold(t, "double click charge")
	first := click(&client.Transport{Base: direct}, order(t, url, "double click"))
	reached()
	second := click(&client.Transport{Base: direct}, order(t, url, "double click"))
	stranger := order(t, url, "double click")
	stranger.Header.Del("Authorization")
	assert.Equal(t, http.StatusUnauthorized, send(direct, stranger).status, "others are served meanwhile")
	release()
	assertCharged("double click", 1, <-first)
	assertCharged("double click", 1, <-second)

	assertCharged("double click", 2, settled(func() *http.Request {
		bobs := order(t, url, "double click")
		bobs.Header.Set("Authorization", "Bearer bob")
		return bobs
	}))
	changed := order(t, url, "another order")
	changed.Header.Set(client.KeyHeader, "double click")
	assert.Contains(t, send(direct, changed).body, "PAYLOAD_MISMATCH")

	w.link.lossy.Store(true)
	require.Error(t, send(netfault.LoseFirst(direct), order(t, url, "lost response")).err)
	w.link.lossy.Store(false)
	assertCharged("lost response", 1, retry("lost response"))

	// Each framework redirects to the final slash with a status of its own.
	redirect := settled(func() *http.Request { return order(t, url[:len(url)-1], "redirected") })
	assert.Equal(t, 3, redirect.status/100)
	assertCharged("redirected", 1, retry("redirected"))

	assert.Equal(t, 5, send(direct, order(t, url, "raise")).status/100)
	assertCharged("raise", 1, retry("raise"))

	reached, release = w.provider.hold(t, "crash charge")
	doomed := click(direct, order(t, url, "crash"))
	reached()
	running.Kill()
	release()
	require.Error(t, (<-doomed).err)
	w.start(app)
	assertCharged("crash", 1, retry("crash"))
}
