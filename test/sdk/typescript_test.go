package sdk

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/client"
	"github.com/idem/idem/store/sqltx"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/npm"
)

const typescriptSources = "../../sdk/typescript"

func TestTypeScript(t *testing.T) {
	t.Parallel()
	dir := npm.Install(t, typescriptSources, "express", "pg", "@types/node", "@types/pg")
	npm.Copy(t, typescriptSources, dir, "test")
	for name, test := range map[string]func(*testing.T, string){
		"suites":  runTypeScriptSuites,
		"browser": payFromABrowser,
		"checkout": func(t *testing.T, dir string) {
			survivesCheckouts(t, npm.Command(t, dir, "node", "test/checkout.js"))
		},
		"types": func(t *testing.T, dir string) {
			npm.Run(t, npm.Command(t, dir, "tsc", "--noEmit", "--strict", "--skipLibCheck", "--target", "es2022", "--module", "node16", "test/types.ts"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, dir)
		})
	}
}

// runTypeScriptSuites runs each file of the package's own tests, on one idem and one database.
func runTypeScriptSuites(t *testing.T, dir string) {
	const routes = `
  - match: POST /charges
    reconcile: sqltx
    self-service: true
  - match: POST /carts/{id}/pay
    scope-headers: [Account]
`
	database, address := pgtest.Database(t), testenv.FreeAddress(t)
	pgtest.Exec(t, database, sqltx.Schema(sqltx.Postgres))
	w := newWorldAt(t, address, routes, "--sqltx", database, "--events", "http://"+address+"/idem")
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	env := append(w.env(), "DATABASE_URL="+database, "CASES="+root+"/sdk/cases.json", "SQLTX_DOCS="+root+"/docs/sqltx.md")

	suites, _ := filepath.Glob(filepath.Join(dir, "test", "*.test.js"))
	require.NotEmpty(t, suites)
	for _, suite := range suites {
		command := npm.Command(t, dir, "node", "--test-reporter=tap", suite)
		command.Env = append(command.Env, env...)
		running := command.Start(t) // They mostly wait, so all start at once.
		t.Run(filepath.Base(suite), func(t *testing.T) {
			t.Parallel()
			result := running.Wait(t)
			require.Zero(t, result.Code, result.Stdout)
			assert.Regexp(t, `# pass [1-9]`, result.Stdout)
		})
	}
}

// payFromABrowser has a page in Chromium call the gateway, which is of another origin.
func payFromABrowser(t *testing.T, dir string) {
	pages := httptest.NewServer(http.FileServer(http.Dir(filepath.Join(dir, "node_modules", "idem", "dist"))))
	t.Cleanup(pages.Close)
	var charges, tries, failures atomic.Int32
	mux := http.NewServeMux()
	mux.HandleFunc("POST /pay", func(w http.ResponseWriter, _ *http.Request) {
		if tries.Add(1) == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		fmt.Fprint(w, "charge ", charges.Add(1))
	})
	mux.HandleFunc("POST /broken", func(w http.ResponseWriter, _ *http.Request) {
		failures.Add(1)
		w.Header().Set("Stripe-Should-Retry", "false")
		w.WriteHeader(http.StatusInternalServerError)
	})
	mux.Handle("POST /declined", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusPaymentRequired) }))
	mux.Handle("POST /login", http.RedirectHandler(pages.URL, http.StatusSeeOther))
	app := httptest.NewServer(mux)
	t.Cleanup(app.Close)
	w := newWorldAt(t, app.Listener.Addr().String(), "\n  - match: POST /broken\n    mode: \"off\"", "--self-service", "--cors-origins", pages.URL)

	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.Need(t, "chromium", "chromium")), chromedp.NoSandbox, chromedp.WSURLReadTimeout(testenv.Patience),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	// visit loads the page afresh, and returns what the body of an async function returns there.
	visit := func(script string) string {
		require.NoError(t, chromedp.Do(ctx, chromedp.Navigate(pages.URL)))
		got, err := chromedp.Run(ctx, chromedp.Evaluate[string](fmt.Sprintf(`import("/client.js").then(async (idem) => {
			const { cancel, deriveKey, openStoredKey, outcomeOf, send, status } = idem, api = %q;
			%s
		}).then(String)`, w.idem.Gateway, script), chromedp.EvalAwaitPromise))
		require.NoError(t, err)
		return got
	}

	assert.Equal(t, client.DeriveKey("zoë", "cart", 1), visit(`return deriveKey("zoë", "cart", 1);`))
	assert.Equal(t, "1,charge 1,charge 1", visit(`
		const clicks = await Promise.all([openStoredKey("cart"), openStoredKey("cart")]);
		const answers = clicks.map(async ({ key }) => (await send(api + "/pay", { key, body: "500" })).text());
		return [clicks.filter(({ resumed }) => !resumed).length, ...await Promise.all(answers)];`), "a double click")
	assert.Equal(t, "true,succeeded,succeeded,charge 1,true", visit(`
		const { key, resumed, remove } = await openStoredKey("cart");
		const response = await send(api + "/pay", { key, body: "500" });
		const seen = [resumed, (await status(api + "/pay", { key })).outcome, await outcomeOf(response), await response.text()];
		await remove();
		const next = await openStoredKey("cart");
		await remove();
		return [...seen, next.key !== key && next.key === (await openStoredKey("cart")).key];`), "after a reload")
	assert.Equal(t, "CANCELLED,failed,failed,unknown,unknown", visit(`
		const outcome = async (path) => outcomeOf(await send(api + path, { key: "k", maxElapsed: 5 }));
		const { state } = await cancel(api + "/pay", { key: "k" });
		return [state, await outcome("/pay"), await outcome("/declined"), await outcome("/login"), await outcome("/broken")];`))
	assert.EqualValues(t, 1, charges.Load())
	assert.EqualValues(t, 1, failures.Load(), "a page must see that an answer forbids a retry")
}
