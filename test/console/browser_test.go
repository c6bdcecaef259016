package console

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/admin"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest/testenv"
)

var screenshots = flag.String("screenshots", "", "save each page of the console in this directory")

const browserPatience = 3 * time.Minute

// tab is a page in headless Chromium.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func newTab(t *testing.T) tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.Need(t, "chromium", "chromium")), chromedp.NoSandbox,
		// The console must work with nothing but its own server.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true),
	)
	ctx, cancel := context.WithTimeout(context.Background(), browserPatience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return tab{t, ctx}
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, steps...))
}

func evaluate[T any](b tab, script string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
	require.NoError(b.t, err)
	return value
}

func (b tab) click(selector string) { b.t.Helper(); b.do(chromedp.Click(chromedp.CSS(selector))) }

func (b tab) enter(selector, text string) {
	b.t.Helper()
	b.do(chromedp.SendKeys(chromedp.CSS(selector), text))
}

// see waits until the page shows each text.
func (b tab) see(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		_, err := chromedp.Run(b.ctx, chromedp.Poll[bool](fmt.Sprintf("document.body.innerText.includes(%q)", text),
			chromedp.WithPollingInterval(20*time.Millisecond), chromedp.WithPollingTimeout(time.Minute)))
		if err != nil {
			b.t.Fatalf("%q is not on the page (%v):\n%s", text, err, evaluate[string](b, "document.body.innerText"))
		}
	}
}

func (b tab) find(key string) {
	b.t.Helper()
	b.click(`nav a[href="#/keys"]`)
	b.see("Enter a label")
	b.enter("input[name=q]", key+"\r")
}

func (b tab) count(selector string) int {
	b.t.Helper()
	return evaluate[int](b, fmt.Sprintf("document.querySelectorAll(%q).length", selector))
}

// check looks at the page at both widths: nothing overflows, and no text became markup.
func (b tab) check(name string) {
	b.t.Helper()
	assert.Zero(b.t, evaluate[int](b, `document.querySelectorAll("body script, body img").length`), name)
	for _, size := range [][2]int64{{375, 720}, {1100, 640}} {
		b.do(chromedp.EmulateViewport(size[0], size[1]))
		assert.LessOrEqual(b.t, evaluate[int64](b, "document.documentElement.scrollWidth"), size[0], name)
		if *screenshots != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			require.NoError(b.t, err)
			require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d.png", name, size[0])), picture, 0o600))
		}
	}
}

func TestConsoleInChromium(t *testing.T) {
	t.Parallel()
	b, p := newTab(t), newPort(t)
	const hostile = "<script>alert(1)</script>"
	p.run("acme", "order-1017", executed(201))
	p.run("globex\u202e", "order-1017", executed(402))
	letter := p.run("acme", hostile, doubted("answered 502"))
	other := p.run(strings.Repeat("9f86d081", 8), "7c9e6679-7425-40de-944b-e07fc1f90ae7", store.Verdict{Reason: "the work outlasted its max execution"})
	hopeless := p.run("acme", "order-1021", doubted("answered 502"))

	b.do(chromedp.Navigate(p.URL))
	b.enter("input[name=token]", "wrong\r")
	b.see("does not know that token")
	b.check("sign-in")

	// Support finds keys, and can neither read a body nor settle.
	b.enter("input[name=token]", viewerToken+"\r")
	b.see("support · viewer", "leader", "etcd quota", "Archive lag", "ran 2", "outcome unknown 3")
	for !evaluate[bool](b, `new Promise((resolve) => setTimeout(resolve, 100)).then(() =>
		[...document.querySelectorAll(".bar .replayed")].some((part) => part.offsetHeight > 0))`) {
		p.run("acme", "order-1017", store.Verdict{}) // until the plot shows these replays
	}
	b.check("overview")
	b.find("order-1017")
	b.see("2 records", "It ran and succeeded (201)", "It ran and was rejected (402)", `globex\u{202e}`)
	b.check("keys")
	b.find("unused")
	b.see("No record of unused")
	b.find(hostile)
	b.see("the outcome is unknown", hostile, "needs an operator", "an operator: it names no reconciler")
	assert.Zero(t, evaluate[int](b, `document.querySelectorAll("details, .settle").length`))
	b.click("#user button")
	b.see("Token from")

	// On-call comes by link, and settles dead letters.
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(p.handler.SignInLink(p.URL, "on-call", admin.Operator)))
	b.see("on-call · operator")
	assert.Equal(t, p.URL+"/#/", evaluate[string](b, "location.href"))
	b.click(`nav a[href="#/dead-letters"]`)
	b.see("3 dead letters", "under 5 minutes", "answered 502", hostile)
	b.check("dead-letters")
	b.click(`td a[href$="` + letter.ID.String() + `"]`)
	b.click("summary")
	b.see(secretBody)
	b.click("input[value=executed]")
	b.enter("input[name=status]", "201")
	b.enter("textarea", `{"id":"ch_2"}`)
	b.enter("input[name=reason]", "The provider lists <b>ch_2</b>")
	b.check("settle")
	b.click(".settle > button")
	b.click("dialog button:not(.danger)")
	require.Equal(t, store.InDoubt, p.state(letter.ID), "it was cancelled")
	b.click(".settle > button")
	b.click("dialog .danger")
	b.see("It ran and succeeded (201)", "Verdict: it ran (201)", "By on-call (authenticated):", "The provider lists <b>ch_2</b>")
	b.check("settled")
	assert.Equal(t, `{"id":"ch_2"}`, string(p.run("acme", hostile, store.Verdict{}).Response.Body))

	b.find(other.ID.String())
	b.click("input[value=no_effect]")
	b.enter("input[name=reason]", "Not in the ledger\r")
	b.see("may still be running")
	assert.True(t, evaluate[bool](b, `document.querySelector("dialog .danger").disabled`))
	b.check("confirm")
	b.click("input[name=force]")
	b.click("dialog .danger")
	b.see("It had no effect, and a retry will run", "Not in the ledger")
	log, err := p.runner.Store().Log(t.Context(), other.ID)
	require.NoError(t, err)
	require.Len(t, log, 1)
	assert.Equal(t, []string{"on-call", "on-call"}, []string{log[0].By, log[0].Authenticated})

	b.find("order-1021")
	b.click("input[value=pending]")
	b.enter("input[name=reason]", "The provider is gone\r")
	b.see("Give up on this request?")
	b.click("dialog .danger")
	b.see("was never settled", "Closed unsettled")
	assert.Equal(t, store.InDoubt, p.state(hopeless.ID))

	_, err = p.runner.Do(t.Context(), store.Request{Key: "no row", Reconciler: "empty-ledger", Route: "POST /" + hostile},
		func(context.Context) store.Verdict { return executed(201) })
	require.NoError(t, err)
	b.click(`nav a[href="#/"]`)
	b.see(`"POST /`+hostile+`" left no row for empty-ledger`, "--trust-route")
	b.check("distrusted")

	// Another site can't call the console, even with a token.
	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<p>another site") }))
	defer elsewhere.Close()
	b.do(chromedp.Navigate(elsewhere.URL))
	assert.Equal(t, "blocked", evaluate[string](b, fmt.Sprintf(
		`fetch(%q, {headers: {Authorization: "Bearer %s"}}).then(() => "read", () => "blocked")`, p.URL+"/api/status", operatorToken)))
}

func TestScriptsTypeCheck(t *testing.T) {
	t.Parallel()
	out, err := exec.Command(testenv.Need(t, "tsc", "node-typescript"), "--noEmit", "--allowJs", "--checkJs", "--strict", "--skipLibCheck",
		"--target", "es2022", "--lib", "es2022,dom,dom.iterable", "../../server/admin/assets/main.js").CombinedOutput()
	require.NoError(t, err, "%s", out)
}
