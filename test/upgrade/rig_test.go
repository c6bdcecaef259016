package upgrade

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

// releasedCommit is the last release that wrote format 1.
const releasedCommit = "4e711de"

func TestMain(m *testing.M) { proc.Main(m) }

// buildReleased returns the path of the released binary.
func buildReleased(t *testing.T) string {
	git, dir := testenv.Need(t, "git", "git"), t.TempDir()
	if exec.Command(git, "cat-file", "-e", releasedCommit+"^{commit}").Run() != nil {
		t.Skipf("this checkout lacks the released commit %s: use a clone with the whole history", releasedCommit)
	}
	run := func(in string, args ...string) {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir = in
		cmd.Env = append(cmd.Environ(), "GOWORK=off")
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%q: %s", args, out)
	}
	run("../..", git, "archive", "--output", filepath.Join(dir, "source.tar"), releasedCommit)
	run(dir, "tar", "-xf", "source.tar")
	run(dir, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", "idem", "./cmd/idem")
	return filepath.Join(dir, "idem")
}

func TestUpgrade(t *testing.T) {
	released := binary(buildReleased(t))
	current := binary(proc.Binary(t))
	t.Run("lone", func(t *testing.T) { testLone(t, released, current) })
	t.Run("routes", func(t *testing.T) { testRoutes(t, released, current) })
	t.Run("cluster", func(t *testing.T) { testCluster(t, released, current) })
}

// binary is the path of one version of idem.
type binary string

func (b binary) start(t *testing.T, flags ...[]string) *proc.Process {
	command := proc.ServeCommand(slices.Concat(flags...)...)
	command.Path = string(b)
	return command.Start(t)
}

func (b binary) serve(t *testing.T, flags ...[]string) *proc.Process {
	t.Helper()
	p := b.start(t, flags...)
	p.AwaitReady(t)
	return p
}

// run runs a command that must succeed, and returns its output.
func (b binary) run(t *testing.T, where []string, args ...string) []byte {
	t.Helper()
	result := proc.Command{Path: string(b), Args: slices.Concat(args, where)}.Run(t)
	require.Zero(t, result.Code, result.Stderr)
	return []byte(result.Stdout)
}

func (b binary) status(t *testing.T, where []string) (status store.Status) {
	t.Helper()
	require.NoError(t, json.Unmarshal(b.run(t, where, "status", "-o", "json"), &status))
	return status
}

// bank is an upstream that charges for every request that has a key. It fails the test at
// the second charge of one.
type bank struct {
	url     string
	mu      sync.Mutex
	charged map[string]bool
	held    map[string]chan struct{}
}

func newBank(t *testing.T) *bank {
	b := &bank{charged: map[string]bool{}, held: map[string]chan struct{}{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key := r.Header.Get("Idempotency-Key")
		if key == "" {
			return // a probe
		}
		b.mu.Lock()
		assert.False(t, b.charged[key], "%s was charged twice", key)
		b.charged[key] = true
		held := b.held[key]
		b.mu.Unlock()
		if held != nil {
			select {
			case <-held:
			case <-t.Context().Done():
			}
		}
		if strings.HasPrefix(key, "broken") {
			w.WriteHeader(http.StatusInternalServerError)
		}
		fmt.Fprint(w, "charged ", key)
	}))
	t.Cleanup(server.Close)
	b.url = server.URL
	return b
}

func (b *bank) flags() []string {
	return []string{"--upstream", b.url, "--tenant", "api-key", "--hot-window", "1s", "--lease-ttl", "3s", "--max-execution", "10m"}
}

func (b *bank) hasCharged(key string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.charged[key]
}

// hold returns once a payment is charged. The bank answers when release is called.
func (b *bank) hold(t *testing.T, gateway, key string) (release func() answer) {
	held, done := make(chan struct{}), make(chan answer, 1)
	b.mu.Lock()
	b.held[key] = held
	b.mu.Unlock()
	go func() {
		got := pay(gateway, key)
		for got.code == "STORE_UNAVAILABLE" && !b.hasCharged(key) {
			got = pay(gateway, key)
		}
		done <- got
	}()
	testenv.Await(t, func() bool { return b.hasCharged(key) }, "the charge of "+key)
	return func() answer { close(held); return <-done }
}

// answer is the upstream's body, the code of idem's refusal, or neither if none came.
type answer struct{ body, code string }

func charge(key string) answer { return answer{body: "charged " + key} }

var (
	inDoubt     = answer{code: "OUTCOME_UNKNOWN"}
	unavailable = answer{code: "STORE_UNAVAILABLE"}
	inFlight    = answer{code: "REQUEST_IN_FLIGHT"}
)

var client = &http.Client{Timeout: testenv.Patience}

func pay(gateway, key string) answer {
	req, _ := http.NewRequest(http.MethodPost, gateway+"/v1/charges", strings.NewReader(`{"amount": 2500}`)) // The URL is valid.
	req.Header = http.Header{"Idempotency-Key": {key}, "Authorization": {"Bearer sk_test_0123456789abcdef"}, "Content-Type": {"application/json"}}
	resp, err := client.Do(req)
	if err != nil {
		return answer{}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return answer{}
	}
	var problem struct{ Code string }
	if json.Unmarshal(body, &problem) == nil {
		return answer{code: problem.Code}
	}
	return answer{body: string(body)}
}

// settle retries as a client would, until a key is finished or in doubt.
func settle(t *testing.T, gateway, key string) (got answer) {
	t.Helper()
	testenv.Await(t, func() bool {
		got = pay(gateway, key)
		return got != answer{} && got != unavailable && got != inFlight
	}, "an answer to "+key)
	return got
}
