//go:build unix

package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/idem/idem/server"
)

const (
	// maxPayers bounds the payments under way, and maxConns the connections to one instance.
	maxPayers, maxConns = 1500, 512
	// requestTimeout outlasts any refusal, and a wait followed by the work.
	requestTimeout = 12 * time.Second
	maxRetries     = 4
	// maxRevisit spans the time in which a record is copied and evicted.
	maxRevisit = 3 * time.Second
	sweepers   = 64
)

// payment is one key. Its requests differ only in the amount, which is 1 or 2.
type payment struct {
	key, path string
	quirk     quirk
}

// load is the clients of all regions. What they do with key n depends only on the
// seed, n and the answers that they get.
type load struct {
	world    *world
	seed     uint64
	quirks   []quirk
	client   *http.Client
	requests atomic.Int64

	mu       sync.Mutex
	payments []payment
	calls    map[string][]call
}

var (
	reliable   = []quirk{plain, plain, slow, declines}
	unreliable = append(slices.Repeat(reliable, 4), throttles, failsEarly, failsLate)
)

func newLoad(t testing.TB, w *world, seed uint64, quirks []quirk) *load {
	transport := &http.Transport{MaxIdleConnsPerHost: maxConns, MaxConnsPerHost: maxConns}
	t.Cleanup(transport.CloseIdleConnections)
	return &load{world: w, seed: seed, quirks: quirks, client: &http.Client{Transport: transport}, calls: map[string][]call{}}
}

// start begins new payments at a steady rate, however the old ones fare, until stop.
func (l *load) start(t testing.TB, perSecond float64) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		var payers errgroup.Group
		payers.SetLimit(maxPayers)
		pace := rate.NewLimiter(rate.Limit(perSecond), 8)
		for n := uint64(0); pace.Wait(ctx) == nil; n++ {
			payers.Go(func() error { l.pay(n); return nil })
		}
		_ = payers.Wait()
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return stop
}

func (l *load) pay(n uint64) {
	random := rand.New(rand.NewPCG(l.seed, n))
	p := payment{key: fmt.Sprint("key-", n), path: ledgerPath}
	if random.IntN(3) > 0 {
		p.path, p.quirk = bankPath, l.quirks[random.IntN(len(l.quirks))]
		if random.IntN(3) == 0 {
			p.path = keyAPIPath
		}
	}
	l.mu.Lock()
	l.payments = append(l.payments, p)
	l.mu.Unlock()
	anywhere := func() *instance { return l.world.instances[random.IntN(len(l.world.instances))] }
	amount := func() int { return 1 + random.IntN(8)/7 }

	// A double click, perhaps with a changed amount, perhaps from a client that hangs up.
	var clicks sync.WaitGroup
	for range 1 + random.IntN(3) {
		in, amount, timeout := anywhere(), amount(), requestTimeout
		if random.IntN(20) == 0 {
			timeout = time.Duration(random.Int64N(int64(30 * time.Millisecond)))
		}
		clicks.Go(func() { l.send(in, p, amount, timeout) })
	}
	clicks.Wait()
	for try := range maxRetries {
		if o := l.send(anywhere(), p, 1, requestTimeout).outcome; o.final() || o == mismatch {
			break
		}
		time.Sleep(200 * time.Millisecond << try)
	}
	time.Sleep(time.Duration(random.Int64N(int64(maxRevisit))))
	l.send(anywhere(), p, amount(), requestTimeout)
}

// send makes one request and adds it to the history.
func (l *load) send(in *instance, p payment, amount int, timeout time.Duration) call {
	c := l.request(in, p, amount, timeout)
	l.requests.Add(1)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls[p.key] = append(l.calls[p.key], c)
	return c
}

func (l *load) request(in *instance, p payment, amount int, timeout time.Duration) (c call) {
	c = call{instance: in.name, amount: amount, from: now(), outcome: lost}
	defer func() { c.to = now() }()
	if p.path == keyAPIPath {
		c.outcome, c.answer, c.charge = l.function(in, p, amount, timeout)
		return c
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	body, _ := json.Marshal(order{amount, "usd", p.key, p.quirk}) // an order always encodes
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+in.listen+p.path, bytes.NewReader(body))
	if err != nil {
		c.outcome, c.answer = unexpected, err.Error()
		return c
	}
	req.GetBody = nil // or Go resends it on a dead connection, unseen by the history
	req.Header.Set(server.HeaderKey, p.key)
	req.Header.Set("Content-Type", "application/json")
	resp, err := l.client.Do(req)
	if err != nil {
		return c
	}
	defer resp.Body.Close()
	if body, err = io.ReadAll(resp.Body); err != nil {
		return c
	}
	c.answer = fmt.Sprint(resp.StatusCode, " ", resp.Header["Content-Type"], resp.Header["Location"], " ", string(body))
	c.outcome, c.charge = classify(resp, body)
	return c
}

var outcomeOfCode = map[string]outcome{
	"PAYLOAD_MISMATCH": mismatch, "REQUEST_IN_FLIGHT": inFlight, "OUTCOME_UNKNOWN": inDoubt,
	"STORE_UNAVAILABLE": refused, "OVERLOADED": refused, "UPSTREAM_UNREACHABLE": refused,
}

func classify(resp *http.Response, body []byte) (o outcome, charge string) {
	var fields struct{ ID, Code string }
	if json.Unmarshal(body, &fields) != nil {
		return unexpected, ""
	}
	if o, known := outcomeOfCode[fields.Code]; known {
		return o, ""
	}
	final := resp.StatusCode == http.StatusCreated || resp.StatusCode == http.StatusPaymentRequired
	switch replay := resp.Header.Get(server.HeaderReplayed) == "true"; {
	case final && replay:
		return replayed, fields.ID
	case final:
		return answered, fields.ID
	case resp.StatusCode == http.StatusTooManyRequests && !replay:
		return freed, ""
	case resp.StatusCode == http.StatusInternalServerError && !replay && fields.Code == "":
		return inDoubt, ""
	}
	return unexpected, ""
}

// sweep retries every key until it replays, which shows that no answer was lost and
// no key is stuck.
func (l *load) sweep(t testing.TB) {
	var sweeping errgroup.Group
	sweeping.SetLimit(sweepers)
	for n, p := range l.payments {
		sweeping.Go(func() error {
			for try, amount, deadline := n, 1, time.Now().Add(patience); !t.Failed(); try++ {
				switch l.send(l.world.instances[try%len(l.world.instances)], p, amount, requestTimeout).outcome {
				case replayed, unexpected:
					return nil
				case mismatch:
					amount = 3 - amount
				case answered:
				default:
					time.Sleep(250 * time.Millisecond)
				}
				if time.Now().After(deadline) {
					t.Errorf("%s never replayed", p.key)
				}
			}
			return nil
		})
	}
	assert.NoError(t, sweeping.Wait())
}

// tally counts the requests by outcome.
func (l *load) tally() map[outcome]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts := map[outcome]int{}
	for _, calls := range l.calls {
		for _, c := range calls {
			counts[c.outcome]++
		}
	}
	return counts
}
