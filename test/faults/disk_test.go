//go:build linux

package faults

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

// loneShop is one server on its own data directory, before an upstream that counts charges.
type loneShop struct {
	*proc.Process
	t   *testing.T
	dir string
	// The charge of the key "held" signals arrived, and waits for release.
	arrived, release chan struct{}

	mu      sync.Mutex
	charges map[string]int
}

func newLoneShop(t *testing.T, dir string) *loneShop {
	s := &loneShop{t: t, dir: dir, charges: map[string]int{}, arrived: make(chan struct{}), release: make(chan struct{})}
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, _ := io.ReadAll(r.Body)
		if string(key) == "held" {
			close(s.arrived)
			select {
			case <-s.release:
			case <-t.Context().Done():
			}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.charges[string(key)]++
		fmt.Fprintf(w, "%s paid 500", key)
	}))
	t.Cleanup(upstream.Close)
	s.Process = proc.Serve(t, "--data-dir", dir, "--upstream", upstream.URL, "--tenant", "single", "--hot-window", "1s")
	return s
}

// pay returns the status and the body, or why there was no answer.
func (s *loneShop) pay(key string) string {
	req, _ := http.NewRequest(http.MethodPost, s.Gateway+"/pay", strings.NewReader(key))
	req.Header.Set("Idempotency-Key", key)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(body))
}

func (s *loneShop) awaitPaid(key string) {
	testenv.Await(s.t, func() bool { return s.pay(key) == "200 "+key+" paid 500" }, key+" to be paid")
}

func (s *loneShop) diskUsed() float64 {
	resp, err := http.Get(s.Admin + "/metrics")
	require.NoError(s.t, err)
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	found := regexp.MustCompile(`(?m)^idem_disk_used_ratio (\S+)`).FindSubmatch(text)
	require.NotNil(s.t, found)
	used, _ := strconv.ParseFloat(string(found[1]), 64)
	return used
}

func (s *loneShop) requireOneChargeEach(keys ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		require.Equal(s.t, 1, s.charges[key], key)
	}
}

func TestAFullDiskRefusesOnlyNewKeys(t *testing.T) {
	chosenRun(t)
	const size, left = 448 << 20, 32 << 20
	disk := t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, fmt.Sprint("size=", size)); err != nil {
		testenv.Missing(t, "mounting a small file system needs root: "+err.Error())
	}
	t.Cleanup(func() { require.NoError(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	s := newLoneShop(t, filepath.Join(disk, "data"))
	s.awaitPaid("before")
	held := make(chan string, 1)
	go func() { held <- s.pay("held") }()
	<-s.arrived
	require.Less(t, s.diskUsed(), 1.0)

	var fs syscall.Statfs_t
	require.NoError(t, syscall.Statfs(disk, &fs))
	filler, err := os.Create(filepath.Join(disk, "filler"))
	require.NoError(t, err)
	defer filler.Close()
	require.NoError(t, syscall.Fallocate(int(filler.Fd()), 0, 0, int64(fs.Bavail)*fs.Bsize-left))
	testenv.Await(t, func() bool { return s.diskUsed() >= 1 }, "the metric to show a full disk")

	close(s.release)
	require.Equal(t, "200 held paid 500", <-held)
	require.Contains(t, s.pay("after"), "STORE_UNAVAILABLE")
	s.AwaitLog(t, "the disk of .* is nearly full")
	s.awaitPaid("before")
	s.awaitPaid("held")

	require.NoError(t, filler.Truncate(0))
	s.awaitPaid("after")
	s.requireOneChargeEach("before", "held", "after")
	s.Stop(t)
}

func TestFlippedBitsOnDiskChargeNobodyTwice(t *testing.T) {
	chosenRun(t)
	s := newLoneShop(t, t.TempDir())
	keys, ids := []string{"body", "index", "receipt", "sound"}, map[string]store.ID{}
	for _, key := range keys {
		s.awaitPaid(key)
		id := regexp.MustCompile(`"id": *"([0-9a-f]{64})"`).FindStringSubmatch(proc.Run(t, "keys", "get", key, "-o", "json", "--data-dir", s.dir).Stdout)
		require.NotNil(t, id)
		ids[key], _ = store.ParseID(id[1])
	}
	testenv.Await(t, func() bool {
		var status store.Status
		return json.Unmarshal([]byte(proc.Run(t, "status", "-o", "json", "--data-dir", s.dir).Stdout), &status) == nil && status.Hot == 0
	}, "eviction")
	require.Zero(t, proc.Run(t, "check", "--data-dir", s.dir).Code)
	s.Stop(t)

	path := embedded.ArchivePath(s.dir, store.DefaultNamespace)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	index, receipt := ids["index"], ids["receipt"]
	data[bytes.Index(data, []byte("body paid 500"))+len("body paid ")] ^= 4 // 500 becomes 100.
	// The index has the first 12 bytes of an id, and its page comes after the table's.
	data[bytes.LastIndex(data, index[:12])+5] ^= 1
	data[bytes.Index(data, receipt[:])+2] ^= 1
	require.NoError(t, os.WriteFile(path, data, 0o600))

	s.Process = s.Restart(t)
	s.AwaitReady(t)
	for _, key := range keys[:3] {
		require.Contains(t, s.pay(key), "STORE_UNAVAILABLE", key)
	}
	s.AwaitLog(t, "it is damaged")
	require.Equal(t, 1, proc.Run(t, "keys", "get", "index", "--data-dir", s.dir).Code, "it must not be 3, for not found")
	s.awaitPaid("sound")
	s.awaitPaid("new")

	check := proc.Run(t, "check", "--data-dir", s.dir)
	require.Equal(t, 1, check.Code)
	require.Contains(t, check.Stdout, "3 damaged, 2 repaired")
	s.awaitPaid("index")
	s.awaitPaid("receipt")
	require.Equal(t, 1, proc.Run(t, "check", "--accept-loss", "--data-dir", s.dir).Code)
	require.Zero(t, proc.Run(t, "check", "--data-dir", s.dir).Code)
	require.Contains(t, s.pay("body"), "RESPONSE_EXPIRED")
	s.requireOneChargeEach(keys...)
}
