package e2e

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

const (
	firstOrder  = 1000
	deadLetters = 300
	// The orders from 1040 to 1049, and one that was paid at once, are those of one customer.
	customer  = "cus_wants_to_be_forgotten"
	paidOrder = 2000
)

func customerOf(order int) string {
	if order/10 == 104 || order == paidOrder {
		return customer
	}
	return fmt.Sprint("cus_other_", order)
}

func keyOf(order int) string { return fmt.Sprintf("checkout-%d-of-%s", order, customerOf(order)) }

// The bank's file says that a third of the orders were charged and a third were not. It is
// silent on the rest.
func wasCharged(order int) bool    { return order%3 == 1 }
func wasNotCharged(order int) bool { return order%3 == 2 }

func chargeOf(order int) string {
	return fmt.Sprintf(`{"id":"ch_%d","customer":%q}`, order, customerOf(order))
}

// fillIn fills in a listing from the bank's file, and saves it as a German Excel does after the
// fences have been turned into numbers.
func fillIn(t *testing.T, listing string) string {
	rows, err := csv.NewReader(strings.NewReader(strings.TrimPrefix(listing, "\ufeff"))).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 1+deadLetters)
	for _, row := range rows[1:] {
		cell := func(name string) *string { return &row[slices.Index(rows[0], name)] }
		order, err := strconv.Atoi(*cell("label:order"))
		require.NoError(t, err)
		fence, err := strconv.ParseFloat(strings.TrimPrefix(*cell("fence"), "'"), 64)
		require.NoError(t, err)
		*cell("fence") = strings.Replace(fmt.Sprintf("%.5E", fence), ".", ",", 1)
		if wasCharged(order) {
			*cell("outcome"), *cell("status"), *cell("body") = "Executed", "201", chargeOf(order)
		} else if wasNotCharged(order) {
			*cell("outcome"), *cell("reason") = "No effect ", "die Bank führt "+customerOf(order)+" nicht; geprüft"
		}
	}
	saved := bytes.NewBufferString("\ufeff")
	out := csv.NewWriter(saved)
	out.Comma, out.UseCRLF = ';', true
	require.NoError(t, out.WriteAll(rows))
	return saved.String()
}

func TestSupportsMorning(t *testing.T) {
	t.Parallel()
	var outage atomic.Bool
	var calls atomic.Int64
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1); outage.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprintf(w, `{"customer":%q}`, r.FormValue("customer"))
	}))
	defer upstream.Close()
	in, dir := newInbox(t), t.TempDir()
	config := write(t, fmt.Sprintf(`
data-dir: %s
upstream: %s
tenant: api-key
breaker-failures: 0
routes:
  - match: POST /v1/charges
    labels:
      order: body:/order
      customer: body:/customer
`, dir, upstream.URL))
	server := proc.Serve(t, append(in.flags(), "--config", config)...)
	keys := func(args ...string) string {
		return idem(t, slices.Concat([]string{"keys"}, args, []string{"--config", config})...)
	}
	checkout := func(order int) answer {
		return send(plainClient, http.MethodPost, server.Gateway+"/v1/charges", fmt.Sprintf("order=%d&customer=%s", order, customerOf(order)),
			"Idempotency-Key: "+keyOf(order), "Authorization: Bearer "+apiKey, "Content-Type: application/x-www-form-urlencoded")
	}

	// The night.
	require.Equal(t, http.StatusOK, checkout(paidOrder).status)
	outage.Store(true)
	var callers errgroup.Group
	callers.SetLimit(16)
	for i := range deadLetters {
		callers.Go(func() error { return checkout(firstOrder + i).err })
	}
	require.NoError(t, callers.Wait())
	outage.Store(false)

	// Find by order.
	found := decode[[]record](t, keys("list", "--label", "order=1042", "-o", "json"))
	require.Equal(t, []record{{found[0].ID, "IN_DOUBT", keyOf(1042)}}, found)

	// Settle from a spreadsheet. The attempts have ended, and --force stands in for the wait until morning.
	sheet := write(t, fillIn(t, keys("list", "--state", "in-doubt", "--open", "-o", "csv")))
	resolve := []string{"resolve", "--from", sheet, "--reason", "the bank's file", "--by", "support", "--force"}
	require.Equal(t, "300 in all, 200 settled, 100 pending.\n", keys(resolve...))
	require.Equal(t, "300 in all, 200 already settled, 100 pending.\n", keys(resolve...))
	require.Equal(t, answer{status: http.StatusCreated, body: chargeOf(1042), replayed: true}, checkout(1042))
	requireProblem(t, "OUTCOME_UNKNOWN", checkout(1002))
	require.EqualValues(t, 1+deadLetters, calls.Load())
	require.Equal(t, http.StatusOK, checkout(1001).status, "a freed key runs")

	// Receive the events, and export.
	var wantEvents, gotEvents, gotExport []string
	wantExport := []string{"2000 record", "1001 record"}
	for order := firstOrder; order < firstOrder+deadLetters; order++ {
		wantEvents = append(wantEvents, fmt.Sprint(order, " dead_letter IN_DOUBT"))
		if wasNotCharged(order) {
			wantEvents, wantExport = append(wantEvents, fmt.Sprint(order, " verdict FREE")), append(wantExport, fmt.Sprint(order, " verdict no_effect support"))
			continue
		}
		if wantExport = append(wantExport, fmt.Sprint(order, " record")); wasCharged(order) {
			wantEvents, wantExport = append(wantEvents, fmt.Sprint(order, " verdict COMPLETED")), append(wantExport, fmt.Sprint(order, " verdict executed support"))
		}
	}
	for _, e := range in.await(t, &in.taken, len(wantEvents)) {
		gotEvents = append(gotEvents, fmt.Sprintf("%s %s %s", e.Labels["order"], e.Type, e.State))
	}
	require.ElementsMatch(t, wantEvents, gotEvents)
	for text := range strings.Lines(keys("export")) {
		line := decode[struct {
			Type, Kind, By, Authenticated string
			Labels                        map[string]string
		}](t, text)
		require.Equal(t, line.Type == "verdict", strings.Contains(line.Authenticated, fmt.Sprintf("(uid %d)", os.Getuid())), text)
		gotExport = append(gotExport, strings.TrimSpace(fmt.Sprintf("%s %s %s %s", line.Labels["order"], line.Type, line.Kind, line.By)))
	}
	require.ElementsMatch(t, wantExport, gotExport)

	// Erase a customer, whose open dead letters are refused until they are closed.
	require.NotEmpty(t, testenv.FilesWith(t, dir, customer))
	erase := []string{"erase", "--label", "customer=" + customer, "--reason", "request 77"}
	refused := proc.Run(t, slices.Concat([]string{"keys"}, erase, []string{"--config", config, "--dry-run", "-o", "json"})...)
	require.Equal(t, 1, refused.Code, refused.Stderr)
	open := decode[struct{ Open []string }](t, refused.Stdout).Open
	require.Len(t, open, 3)
	for _, id := range open {
		keys("resolve", id, "--close", "--reason", customer+" has left")
	}
	require.Equal(t, "Erased 11 records.\n", keys(erase...))
	ran := calls.Load()
	require.Equal(t, http.StatusGone, checkout(1042).status)
	require.Equal(t, http.StatusGone, checkout(paidOrder).status)
	require.Equal(t, chargeOf(1051), checkout(1051).body)
	require.Equal(t, ran, calls.Load())
	export := keys("export")
	require.NotContains(t, export, customer)
	require.Equal(t, 11, strings.Count(export, `"reason":"request 77"`))

	// Search the running server's files. They are large, so this looks only once a second.
	ticks := time.Tick(time.Second)
	testenv.Await(t, func() bool { <-ticks; return len(testenv.FilesWith(t, dir, customer)) == 0 }, "the erased bytes leave the data directory")
	require.NotEmpty(t, testenv.FilesWith(t, dir, customerOf(1051)))
	require.NotContains(t, server.Log(), customer)
}

func TestTheAuditRetentionOutlastsTheResponse(t *testing.T) {
	t.Parallel()
	b, dir := newBank(t), t.TempDir()
	config := write(t, "routes:\n  - match: POST /v1/charges\n    labels:\n      order: header:Order\n")
	server := proc.Serve(t, b.flags("--config", config, "--data-dir", dir, "--retention", "1s", "--hot-window", "1s", "--audit-retention", "7y")...)
	require.Equal(t, charge("paid", false), pay(server.Gateway, "paid", "Order: 1042"))
	awaitArchived(t, "--data-dir", dir)
	testenv.Await(t, func() bool {
		return !strings.Contains(idem(t, "keys", "get", "paid", "--show-response", "--data-dir", dir), cardNumber)
	}, "the response expires")
	found := decode[[]record](t, idem(t, "keys", "list", "--label", "order=1042", "-o", "json", "--data-dir", dir))
	require.Len(t, found, 1)
	require.Equal(t, "paid", found[0].Key)
	require.JSONEq(t, `{"audit_retention_seconds":0}`, idem(t, "settings", "set", "--audit-retention", "0", "-o", "json", "--data-dir", dir))
}
