//go:build unix

package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sync/errgroup"
)

const (
	// maxPayers bounds the payments under way, and maxConns the connections to one instance.
	maxPayers, maxConns = 1500, 512
	// requestTimeout outlasts any refusal, and a wait followed by the work.
	requestTimeout = 12 * time.Second
	maxRetries     = 4
	// maxRevisit spans the time in which a record is copied and evicted.
	maxRevisit = 3600 * time.Millisecond
	sweepers   = 64
	// One key in cancelEvery is cancelled, within cancelSpread before or after its first request.
	cancelEvery, cancelSpread = 8, 5 * time.Millisecond
)

// paths are the kinds of payment, which are equally common.
var paths = []string{ledgerPath, bankPath, payoutPath, keyAPIPath}

// payment is one key. Its requests differ only in the amount, which is 1 or 2, and the credential.
type payment struct {
	key, path string
	quirk     quirk
	// credential is 0 or 1. Only a payout's tenant depends on it.
	credential int
}

// load is the clients of all regions. What they do with key n depends only on the
// seed, n and the answers that they get.
type load struct {
	world    *world
	seed     uint64
	quirks   []quirk
	client   *http.Client
	requests atomic.Int64
	pace     pace
	revisits int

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

// start begins new payments at its pace, without waiting for the old ones, until stop.
func (l *load) start(t testing.TB, size run) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	l.pace.begin(ctx, size.keysPerSecond)
	l.revisits = size.revisits
	done := make(chan struct{})
	go func() {
		defer close(done)
		var payers errgroup.Group
		payers.SetLimit(maxPayers)
		for n := uint64(0); l.pace.Wait(ctx) == nil; n++ {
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
	p := payment{key: fmt.Sprint("key-", n), path: paths[random.IntN(len(paths))]}
	if p.path != ledgerPath {
		p.quirk = l.quirks[random.IntN(len(l.quirks))]
	}
	amount := func() int { return 1 + random.IntN(8)/7 }
	if p.path == payoutPath {
		// Only a random key outlives its credential, and only with the same amount: another amount
		// with another credential is another customer's payment.
		p.key, amount = fmt.Sprintf("%08x-7425-40de-944b-e07fc1f90ae7", n), func() int { return 1 }
	}
	l.mu.Lock()
	l.payments = append(l.payments, p)
	l.mu.Unlock()

	var cancelling, clicks sync.WaitGroup
	defer cancelling.Wait()
	if random.IntN(cancelEvery) == 0 {
		own := rand.New(rand.NewPCG(random.Uint64(), n))
		cancelling.Go(func() {
			time.Sleep(between(own, 0, 2*cancelSpread))
			l.persist(own, p, giveUp, func() int { return giveUp })
		})
		time.Sleep(cancelSpread)
	}
	// A double click, perhaps with a changed amount, perhaps from a client that hangs up.
	for range 1 + random.IntN(3) {
		in, p, amount, timeout := anyInstance(l.world, random), p.withAnyCredential(random), amount(), requestTimeout
		if random.IntN(20) == 0 {
			timeout = between(random, 0, 30*time.Millisecond)
		}
		clicks.Go(func() { l.send(in, p, amount, timeout) })
	}
	clicks.Wait()
	l.persist(random, p, 1, amount)
}

func (p payment) withAnyCredential(random *rand.Rand) payment {
	p.credential = random.IntN(2)
	return p
}

// persist repeats a request until its answer can't change, or for a few times. It then comes back
// with the later amounts, at about the time that the record leaves etcd.
func (l *load) persist(random *rand.Rand, p payment, amount int, later func() int) {
	send := func(amount int) outcome {
		return l.send(anyInstance(l.world, random), p.withAnyCredential(random), amount, requestTimeout).outcome
	}
	for try := range maxRetries {
		if o := send(amount); o.final() || o == mismatch || o == cancelled || o == tooLate {
			break
		}
		time.Sleep(200 * time.Millisecond << try)
	}
	for range l.revisits {
		time.Sleep(between(random, 0, maxRevisit/time.Duration(l.revisits)))
		send(later())
	}
}

// send makes one request and adds it to the history.
func (l *load) send(in *instance, p payment, amount int, timeout time.Duration) call {
	c := l.request(in, p, amount, timeout)
	l.requests.Add(1)
	l.pace.note(c)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls[p.key] = append(l.calls[p.key], c)
	return c
}

func (l *load) request(in *instance, p payment, amount int, timeout time.Duration) call {
	through := l.throughGateway
	if p.path == keyAPIPath {
		through = l.throughKeyAPI
	}
	c := call{instance: in.name, scoping: in.scoping.Load(), amount: amount, credential: p.credential, from: now()}
	c.outcome, c.answer, c.charge = through(in, p, amount, timeout)
	c.to = now()
	// The instance may have restarted on the way.
	c.private = p.path == payoutPath && !c.scoping.auth && !in.scoping.Load().auth
	return c
}

// sweep retries every key until it replays or is refused as cancelled, which shows that no
// answer was lost and no key is stuck.
func (l *load) sweep(t testing.TB) {
	var sweeping errgroup.Group
	sweeping.SetLimit(sweepers)
	for n, p := range l.payments {
		sweeping.Go(func() error {
			for try, amount, deadline := n, 1, time.Now().Add(patience); !t.Failed(); try++ {
				switch l.send(l.world.instances[try%len(l.world.instances)], p, amount, requestTimeout).outcome {
				case replayed, cancelled, unexpected:
					return nil
				case mismatch:
					amount = 3 - amount
				case twin:
					p.credential = 1 - p.credential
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
