package compose

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/store/storetest/testenv"
)

const enableVar = "IDEM_TEST_COMPOSE"

type answer struct {
	status   int
	body     string
	replayed bool
}

func (a answer) replay() answer { return answer{a.status, a.body, true} }

// pay retries with the same key until the answer is final, as a client should.
func (p *project) pay(region, key, amount string) (got answer) {
	p.t.Helper()
	url := "http://" + p.docker("port", "idem-"+region, "8080") + "/v1/charges"
	client := http.Client{Timeout: patience}
	testenv.Await(p.t, func() bool {
		request, err := http.NewRequest(http.MethodPost, url, strings.NewReader("currency=usd&amount="+amount))
		require.NoError(p.t, err)
		request.Header = http.Header{
			"Authorization": {"Bearer shop-1"}, "Content-Type": {"application/x-www-form-urlencoded"}, server.HeaderKey: {key},
		}
		response, err := client.Do(request)
		require.NoError(p.t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(p.t, err)
		got = answer{response.StatusCode, string(body), response.Header.Get(server.HeaderReplayed) == "true"}
		return got.status < http.StatusInternalServerError && got.status != http.StatusConflict
	}, "an answer to "+key+" in "+region)

	return got
}

// awaitEvicted returns once only the archive has the key.
func (p *project) awaitEvicted(key string) {
	p.t.Helper()
	testenv.Await(p.t, func() bool {
		var records []struct{ Tier string }
		require.NoError(p.t, json.Unmarshal([]byte(p.docker("exec", "idem-eu", "idem", "keys", "get", key, "-o", "json")), &records))
		return len(records) == 1 && records[0].Tier == "archive"
	}, key+" to leave etcd")

}

func TestThreeRegions(t *testing.T) {
	if os.Getenv(enableVar) != "1" {
		t.Skip("it builds images and takes minutes: set " + enableVar + "=1")
	}
	p := up(t)
	for _, service := range []string{"idem-us", "idem-eu", "idem-ap", "pg-us", "pg-eu", "pg-ap", "ledger", "ledger-db"} {
		p.awaitHealthy(service)
		require.Contains(t, []string{"65532:65532", "postgres"}, p.docker("inspect", service, "--format={{.Config.User}}"), service)
		for mapping := range strings.Lines(p.docker("port", service)) {
			require.Contains(t, mapping, "-> 127.0.0.1:", service)
		}
	}
	require.Equal(t, "2", p.sql("pg-us", "SELECT count(*) FROM pg_stat_replication WHERE state = 'streaming'"))
	require.Regexp(t, `"name": ?"us"`, p.docker("exec", "idem-eu", "idem", "status", "-o", "json"))

	t.Log("a payment in one region replays in the others")
	first := p.pay("us", "order-1", "1999")
	require.Equal(t, http.StatusCreated, first.status, first.body)
	require.Equal(t, first.replay(), p.pay("eu", "order-1", "1999"))
	require.Equal(t, http.StatusUnprocessableEntity, p.pay("ap", "order-1", "2000").status)
	p.awaitEvicted("order-1")

	t.Log("the primary's region is lost")
	p.docker("kill", "pg-us")
	p.docker("kill", "idem-us")
	require.Equal(t, first.replay(), p.pay("ap", "order-1", "1999"), "only a replica has this key")
	second := p.pay("eu", "order-2", "500")
	require.Equal(t, http.StatusCreated, second.status, second.body)
	require.Equal(t, second.replay(), p.pay("ap", "order-2", "500"))

	t.Log("it comes back, and the archive catches up")
	p.compose("up", "--detach")
	p.awaitHealthy("pg-us", "idem-us")
	require.Equal(t, second.replay(), p.pay("us", "order-2", "500"))
	testenv.Await(p.t, func() bool { return p.sql("pg-ap", "SELECT count(*) FROM idem_default.receipts") == "2" }, "the replica to have both receipts")
	require.Equal(t, "2|2499|2499", p.sql("ledger-db", "SELECT count(DISTINCT charge), sum(debit), sum(credit) FROM entries"))
}
