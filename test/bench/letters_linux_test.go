package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"hash/crc32"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/server/admin"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

var letters = flag.Int64("letters", 1_000_000, "how many dead letters BenchmarkDeadLetters makes; it settles a tenth")

const (
	letterTenants = 100
	viewerToken   = "viewer-0123456789abcdef"
)

// site is a lone server with its admin port, which the idem command can attach to.
type site struct {
	dir    string
	client *clientv3.Client
	runner *store.Runner
	admin  *admin.Handler
}

func newSite(b *testing.B) site {
	quiet, dir, registry := slog.New(slog.DiscardHandler), b.TempDir(), prometheus.NewRegistry()
	member, err := embedded.Start(b.Context(), embedded.Config{Dir: dir, Logger: logger})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, member.Close()) })
	cold, err := archive.OpenSQLite(embedded.ArchivePath(dir, store.DefaultNamespace))
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, cold.Close()) })
	s, err := store.Open(b.Context(), member.Client(), cold, store.Config{Create: true, Logger: quiet})
	require.NoError(b, err)
	cfg := steady()
	cfg.Registerer = registry
	runner, err := s.Start(b.Context(), cfg)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, runner.Shutdown(context.Background())) })

	file := filepath.Join(b.TempDir(), "tokens")
	require.NoError(b, os.WriteFile(file, []byte(viewerToken+" bench viewer\n"), 0o600))
	tokens, err := admin.LoadTokens(file)
	require.NoError(b, err)
	handler := admin.New(admin.Config{Gatherer: registry, Tokens: tokens, Logger: quiet})
	handler.Follow(runner)
	return site{dir, member.Client(), runner, handler}
}

func letterOf(n int64) (store.Request, store.ID) {
	req := requestOf(-1 - n)
	req.Tenant = fmt.Sprint(tenant, n%letterTenants)
	return req, store.NewID(req.Tenant, req.Endpoint, req.Key)
}

// load makes one dead letter for each tenant, and writes the rest straight to etcd as copies
// with other keys, in the format that package codec describes.
func (s site) load(b *testing.B) {
	under, table := store.Prefix(store.DefaultNamespace)+"unsettled/", crc32.MakeTable(crc32.Castagnoli)
	var models [letterTenants][]byte
	for n := range int64(letterTenants) {
		req, id := letterOf(n)
		_, err := s.runner.Do(b.Context(), req, func(context.Context) store.Verdict {
			return store.Verdict{Reason: fmt.Sprint("answered ", 500+n%5), Response: store.Response{Status: 502, Body: []byte("bad gateway")}}
		})
		require.NoError(b, err)
		resp, err := s.client.Get(b.Context(), under+id.String())
		require.NoError(b, err)
		models[n] = resp.Kvs[0].Value[:len(resp.Kvs[0].Value)-crc32.Size]
	}
	batches := *letters / letterTenants
	drive(b, 8, func(take func() int64) (int64, bool) { n := 1 + take(); return n, n < batches }, func(ctx context.Context, batch int64) error {
		var puts []clientv3.Op
		for n, model := range models {
			req, id := letterOf(batch*letterTenants + int64(n))
			value := bytes.Replace(model, []byte(keyOf(int64(-1-n))), []byte(req.Key), 1)
			value = binary.BigEndian.AppendUint32(value, crc32.Update(crc32.Checksum(id[:], table), table, value))
			puts = append(puts, clientv3.OpPut(under+id.String(), string(value)))
		}
		_, err := s.client.Txn(ctx).Then(puts...).Commit()
		return err
	})
	testenv.Await(b, func() bool {
		resp, err := s.client.Get(b.Context(), store.Prefix(store.DefaultNamespace)+"census")
		return err == nil && len(resp.Kvs) == 1 && bytes.Contains(resp.Kvs[0].Value, fmt.Appendf(nil, `"count":%d,`, *letters))
	}, "the census")
}

func (s site) get(b *testing.B, path, want string) func() {
	return func() {
		req, w := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
		req.Header.Set("Authorization", "Bearer "+viewerToken)
		s.admin.ServeHTTP(w, req)
		require.Contains(b, w.Body.String(), want)
	}
}

// slowest is the longest of ten calls, in milliseconds.
func slowest(call func()) (ms float64) {
	for range 10 {
		began := time.Now()
		call()
		ms = max(ms, millis(time.Since(began)))
	}
	return ms
}

// BenchmarkDeadLetters compares a lone server that has -letters dead letters, a multiple of
// 1,000, with one that has none. It then settles a tenth of them from a file.
func BenchmarkDeadLetters(b *testing.B) {
	idem, empty, loaded := proc.Binary(b), newSite(b), newSite(b)
	loaded.load(b)
	metrics := map[string]float64{
		"ms-scrape":  slowest(loaded.get(b, "/metrics", fmt.Sprintf("idem_dead_letters %g\n", float64(*letters)))),
		"ms-console": slowest(loaded.get(b, "/api/dead-letters", fmt.Sprintf(`"total":%d,`, *letters))),
		// No dead letter matches, so this page looks at as many as one may.
		"ms-console-filtered": slowest(loaded.get(b, "/api/dead-letters?tenant=nobody", `"letters":[]`)),
		"ms-console-search":   slowest(loaded.get(b, "/api/keys?q=order%3D1042", `"records":[]`)),
		"ms-status": slowest(func() {
			out, err := exec.Command(idem, "status", "--data-dir", loaded.dir).CombinedOutput()
			require.NoError(b, err, "%s", out)
			require.Regexp(b, fmt.Sprintf(`Dead letters +%d\n`, *letters), string(out))
		}),
	}
	// The rounds are added up, since a median could leave out those that had a compaction.
	var without, with float64
	for round := range int64(*rounds) {
		without += timed(b, callers, from(round<<32, fresh(empty.runner))).rate
		with += timed(b, callers, from(round<<32, fresh(loaded.runner))).rate
	}
	metrics["keys/s-with-none"], metrics["of-the-fresh-rate"] = without/float64(*rounds), with/without

	var file, out bytes.Buffer
	for n := range *letters / 10 {
		_, id := letterOf(n)
		fmt.Fprintf(&file, `{"id":"%s","outcome":"executed","status":201,"body":%q}`+"\n", id, response)
	}
	settle := exec.Command(idem, "keys", "resolve", "--from", "-", "--reason", "the bank's file", "--data-dir", loaded.dir)
	settle.Stdin, settle.Stdout = &file, &out
	began := time.Now()
	metrics["MB-to-settle"], metrics["s-to-settle"] = peakMB(b, settle), time.Since(began).Seconds()
	require.Contains(b, out.String(), fmt.Sprintf("%d settled", *letters/10))
	report(b, metrics)
}
