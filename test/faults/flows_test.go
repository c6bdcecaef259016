//go:build unix

package faults

import (
	"context"
	crand "crypto/rand"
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

	"github.com/idem/idem/store/storetest/testenv"
)

const (
	// stepTime is how long the provider takes a step's request for.
	stepTime = time.Second
	// Orders follow the load's pace, one to keysPerOrder payments, since each takes about ten writes.
	keysPerOrder = 16
	// maxOrders bounds the orders that are running or half done, so that no backlog grows with the run.
	maxOrders = 50
	// resumers is how many workers ask for due flows, and idleGap how long one that got none waits.
	resumers, idleGap = 8, time.Second
	// stallPause is how long a run that can go no further keeps its flow. The instances' clocks differ
	// by more than the flow's own pauses, so workers would otherwise resume it in a tight loop.
	stallPause = 400 * time.Millisecond
)

var checkoutSteps = []string{"reserve", "charge", "ship"}

// checkouts runs flows through the key API, with each call at any instance. Their workers
// also give up at random, as if they had crashed. Nobody retries an order.
type checkouts struct {
	load *load
	// placed counts the orders that were sent, and claimed those that were heard to begin.
	placed           int
	claimed, resumed atomic.Int64

	mu sync.Mutex
	// effects is the provider's books: the steps of each order, as they took effect.
	effects map[string][]string
}

func orderKey(n int) string { return fmt.Sprint("order-", n) }

// startCheckouts places orders beside a load that has started, until stop. Its workers go on
// until the test ends.
func startCheckouts(t *testing.T, l *load) (c *checkouts, stop func()) {
	c = &checkouts{load: l, effects: map[string][]string{}}
	var ordering, resuming sync.WaitGroup
	open, closeShop := context.WithCancel(context.Background())
	working, stopWork := context.WithCancel(context.Background())
	stop = func() { closeShop(); ordering.Wait() }
	t.Cleanup(func() { stopWork(); stop(); resuming.Wait() })
	ordering.Go(func() {
		var orders errgroup.Group
		orders.SetLimit(maxOrders)
		for ; open.Err() == nil; c.placed++ {
			key := orderKey(c.placed)
			orders.Go(func() error {
				for c.place(key); open.Err() == nil && c.halfDone(key); {
					time.Sleep(10 * poll)
				}
				return nil
			})
			time.Sleep(time.Duration(float64(keysPerOrder*time.Second) / float64(l.pace.Limit())))
		}
		_ = orders.Wait()
	})
	for range resumers {
		resuming.Go(func() {
			for working.Err() == nil {
				token := crand.Text()
				if got := c.call("/v1/flows/checkout/resume", members{"token": token, "ttl_seconds": leaseTTL.Seconds()}); got.http == http.StatusCreated {
					c.resumed.Add(1)
					c.run(got.Key, got.ID, token)
				} else {
					time.Sleep(idleGap)
				}
			}
		})
	}
	return c, stop
}

func (c *checkouts) place(key string) {
	token := crand.Text()
	claim := members{"endpoint": "checkout", "flow": "checkout", "key": key, "payload": key, "token": token, "ttl_seconds": leaseTTL.Seconds()}
	if got := c.call("/v1/claims", claim); got.http == http.StatusCreated {
		c.claimed.Add(1)
		c.run(key, got.ID, token)
	}
}

func (c *checkouts) run(key, id, token string) {
	verdict := members{"token": token, "outcome": "executed", "status": http.StatusOK, "body": key}
	for _, step := range checkoutSteps {
		switch done, crashed := c.take(key, "/v1/claims/"+id+"/steps/"+step, step, token); {
		case crashed:
			return
		case !done:
			time.Sleep(stallPause)
			c.call("/v1/claims/"+id+"/finish", members{"token": token, "outcome": "pending"})
			return
		}
	}
	c.call("/v1/claims/"+id+"/finish", verdict)
}

// take follows docs/flows.md to get a step its result.
func (c *checkouts) take(key, path, step, token string) (done, crashed bool) {
	crashes := func() bool { return rand.IntN(25) == 0 }
	for range 2 {
		deadline := time.Now().Add(stepTime)
		got := c.call(path, members{"token": token, "max_execution_seconds": stepTime.Seconds()})
		verdict := members{"token": token, "outcome": "executed", "result": step}
		switch {
		case got.http == http.StatusOK:
			return true, false
		case got.http == http.StatusCreated:
			if crashes() {
				return false, true
			}
			performed := c.perform(key, step, deadline)
			if crashes() {
				return false, true
			}
			if !performed {
				verdict["outcome"] = "no_effect"
			}
			return c.call(path+"/finish", verdict).http == http.StatusOK && performed, false
		case got.StepID == "":
			return false, false
		case !slices.Contains(c.books(key), step):
			verdict["outcome"], verdict["ticket"] = "no_effect", got.Ticket
		}
		if c.call(path+"/finish", verdict).http != http.StatusOK {
			break
		}
	}
	return false, false
}

// perform deduplicates nothing. It only refuses a request that comes after its deadline.
func (c *checkouts) perform(key, step string, deadline time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	inTime := time.Now().Before(deadline)
	if inTime {
		c.effects[key] = append(c.effects[key], step)
	}
	return inTime
}

func (c *checkouts) books(key string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.effects[key])
}

func (c *checkouts) halfDone(key string) bool {
	taken := len(c.books(key))
	return taken > 0 && taken < len(checkoutSteps)
}

// call repeats a call at other instances while it gets no answer.
func (c *checkouts) call(path string, body members) (got apiReply) {
	for range 3 {
		if got = c.send(http.MethodPost, path, body); got.http != 0 && got.Code != "STORE_UNAVAILABLE" {
			break
		}
	}
	return got
}

func (c *checkouts) send(method, path string, body members) apiReply {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	instances := c.load.world.instances
	return c.load.callAPI(ctx, instances[rand.IntN(len(instances))], method, path, body)
}

// judge waits until each order has finished or is free, and compares it with the books. It asks by
// key, since a worker also resumes an order whose claim landed unheard.
func (c *checkouts) judge(t *testing.T) (finished int64) {
	for n := range c.placed {
		key, state := orderKey(n), ""
		testenv.Await(t, func() bool {
			state = c.send(http.MethodGet, "/v1/status?endpoint=checkout&key="+key, nil).State
			return state == "COMPLETED" || state == "FREE"
		}, key+" to end")
		if state == "FREE" {
			assert.Empty(t, c.books(key), "%s is free", key)
			continue
		}
		finished++
		assert.Equal(t, checkoutSteps, c.books(key), key)
	}
	assert.Greater(t, finished, c.claimed.Load()/2, "flows that finished")
	assert.Positive(t, c.resumed.Load(), "flows that were resumed")
	return finished
}
