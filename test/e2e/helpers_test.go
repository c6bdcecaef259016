package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

func TestMain(m *testing.M) { proc.Main(m) }

// cardNumber is in every response of the bank, and must be in no log.
const cardNumber = "4242-4242-4242-4242"

// bank is an upstream that charges for every request that it gets.
type bank struct {
	*httptest.Server
	// A key that starts with "slow" is charged and sent on charged. Its answer waits
	// for release.
	charged chan string
	release func()

	released chan struct{}
	mu       sync.Mutex
	charges  map[string]int
	last     http.Header
}

func newBank(t testing.TB) *bank {
	b := unstartedBank(t)
	b.Start()
	return b
}

func unstartedBank(t testing.TB) *bank {
	b := &bank{charged: make(chan string, 16), released: make(chan struct{}), charges: map[string]int{}}
	b.release = sync.OnceFunc(func() { close(b.released) })
	b.Server = httptest.NewUnstartedServer(b)
	t.Cleanup(b.Close)
	t.Cleanup(b.release)
	return b
}

func (b *bank) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key := r.Header.Get("Idempotency-Key")
	b.mu.Lock()
	b.charges[key]++
	count := b.charges[key]
	b.last = r.Header
	b.mu.Unlock()
	if strings.HasPrefix(key, "slow") {
		b.charged <- key
		<-b.released
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Card", cardNumber)
	if strings.HasPrefix(key, "broken") {
		w.WriteHeader(http.StatusInternalServerError)
	}
	fmt.Fprintf(w, `{"id":"ch_%s_%d","description":%q}`, key, count, cardNumber)
}

func (b *bank) count(key string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.charges[key]
}

// flags are those of a gateway in front of the bank.
func (b *bank) flags(more ...string) []string {
	return append([]string{"--upstream", b.URL, "--tenant", "api-key"}, more...)
}

type answer struct {
	status   int
	body     string
	replayed bool
	err      error
}

var plainClient = &http.Client{Timeout: proc.Patience, Transport: &http.Transport{DisableKeepAlives: true}}

func send(client *http.Client, method, url, body string, headers ...string) answer {
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return answer{err: err}
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	resp, err := client.Do(req)
	if err != nil {
		return answer{err: err}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, string(text), resp.Header.Get("Idempotent-Replayed") == "true", err}
}

func get(url string) answer { return send(plainClient, http.MethodGet, url, "") }

const apiKey = "sk_test_0123456789abcdef"

func payWith(client *http.Client, gateway, key string, headers ...string) answer {
	return send(client, http.MethodPost, gateway+"/v1/charges", "amount=2500&currency=usd", append([]string{
		"Idempotency-Key: " + key, "Authorization: Bearer " + apiKey, "Content-Type: application/x-www-form-urlencoded",
	}, headers...)...)
}

func pay(gateway, key string, headers ...string) answer {
	return payWith(plainClient, gateway, key, headers...)
}

// paySlowly returns once the bank has charged, while its answer is still to come.
func (b *bank) paySlowly(t *testing.T, gateway, key string) <-chan answer {
	t.Helper()
	done := make(chan answer, 1)
	go func() { done <- pay(gateway, key) }()
	select {
	case <-b.charged:
	case early := <-done:
		t.Fatalf("answered without a charge: %+v", early)
	}
	return done
}

// charge is the bank's answer to the first request with a key.
func charge(key string, replayed bool) answer {
	return answer{status: http.StatusOK, body: fmt.Sprintf(`{"id":"ch_%s_1","description":%q}`, key, cardNumber), replayed: replayed}
}

func requireProblem(t *testing.T, code string, got answer) {
	t.Helper()
	require.NoError(t, got.err)
	require.Equal(t, code, decode[struct{ Code string }](t, got.body).Code, got.body)
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

// idem runs a command that must succeed, and returns its output.
func idem(t *testing.T, args ...string) string {
	t.Helper()
	result := proc.Run(t, args...)
	require.Zero(t, result.Code, result.Stderr)
	return result.Stdout
}

// requireRefusal checks that a server does not start, and says why in one line.
func requireRefusal(t *testing.T, want string, flags ...string) {
	t.Helper()
	result := proc.ServeCommand(flags...).Run(t)
	require.Equal(t, 1, result.Code, result.Stderr)
	require.Contains(t, result.Stderr, want)
	require.Equal(t, 1, strings.Count(result.Stderr, "\n"), result.Stderr)
}

type record struct{ ID, State, Key string }

func lookUp(t *testing.T, key string, flags ...string) record {
	t.Helper()
	records := decode[[]record](t, idem(t, append([]string{"keys", "get", key, "-o", "json"}, flags...)...))
	require.Len(t, records, 1)
	return records[0]
}

// awaitArchived waits until every finished record has left etcd.
func awaitArchived(t *testing.T, flags ...string) {
	t.Helper()
	testenv.Await(t, func() bool {
		return decode[struct{ Hot int }](t, idem(t, append([]string{"status", "-o", "json"}, flags...)...)).Hot == 0
	}, "the archive has every record")

}

func write(t testing.TB, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
