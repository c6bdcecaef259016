//go:build unix

package faults

import (
	"bytes"
	"context"
	crand "crypto/rand"
	"encoding/json"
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
	// orderGap is the time between new orders, and resumers is how many workers ask for due flows.
	orderGap, resumers = 150 * time.Millisecond, 4
	maxOrders          = 100
)

var checkoutSteps = []string{"reserve", "charge", "ship"}

// checkouts runs flows through the key API, with each call at any instance. Their workers
// also give up at random, as if they had crashed. Nobody retries an order.
type checkouts struct {
	world   *world
	client  *http.Client
	resumed atomic.Int64

	mu sync.Mutex
	// effects is the provider's books: the steps of each order, as they took effect.
	effects map[string][]string
	ids     map[string]string
}

// apiAnswer has the members of every answer that a worker reads.
type apiAnswer struct {
	HTTP                                 int `json:"-"`
	ID, Key, Code, State, Ticket, Result string
	StepID                               string `json:"step_id"`
}

type members map[string]any

// startCheckouts places orders until finish, which then waits for all of them and checks the books.
func startCheckouts(t *testing.T, w *world) (finish func()) {
	c := &checkouts{world: w, client: &http.Client{Transport: &http.Transport{}, Timeout: requestTimeout}, effects: map[string][]string{}, ids: map[string]string{}}
	var ordering, resuming sync.WaitGroup
	open, closeShop := context.WithCancel(context.Background())
	working, stopWork := context.WithCancel(context.Background())
	t.Cleanup(func() { closeShop(); stopWork(); ordering.Wait(); resuming.Wait(); c.client.CloseIdleConnections() })
	ordering.Go(func() {
		var orders errgroup.Group
		orders.SetLimit(maxOrders)
		for n := 0; open.Err() == nil; n++ {
			orders.Go(func() error { c.place(fmt.Sprint("order-", n)); return nil })
			time.Sleep(orderGap)
		}
		_ = orders.Wait()
	})
	for range resumers {
		resuming.Go(func() {
			for working.Err() == nil {
				token := crand.Text()
				if got := c.call("/v1/flows/checkout/resume", members{"token": token, "ttl_seconds": leaseTTL.Seconds()}); got.HTTP == http.StatusCreated {
					c.resumed.Add(1)
					c.run(got.Key, got.ID, token)
				} else {
					time.Sleep(10 * poll)
				}
			}
		})
	}
	return func() {
		closeShop()
		ordering.Wait()
		c.judge(t)
	}
}

func (c *checkouts) claim(key, token string) apiAnswer {
	return c.call("/v1/claims", members{"endpoint": "checkout", "flow": "checkout", "key": key, "payload": key, "token": token, "ttl_seconds": leaseTTL.Seconds()})
}

func (c *checkouts) place(key string) {
	token := crand.Text()
	if got := c.claim(key, token); got.HTTP == http.StatusCreated {
		c.mu.Lock()
		c.ids[key] = got.ID
		c.mu.Unlock()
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
		case got.HTTP == http.StatusOK:
			return true, false
		case got.HTTP == http.StatusCreated:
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
			return c.call(path+"/finish", verdict).HTTP == http.StatusOK && performed, false
		case got.StepID == "":
			return false, false
		case !slices.Contains(c.books(key), step):
			verdict["outcome"], verdict["ticket"] = "no_effect", got.Ticket
		}
		if c.call(path+"/finish", verdict).HTTP != http.StatusOK {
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

// call repeats a call at other instances while it gets no answer.
func (c *checkouts) call(path string, body members) (got apiAnswer) {
	text, _ := json.Marshal(body) // It has only strings and numbers.
	for range 3 {
		if got = c.send(http.MethodPost, path, text); got.HTTP != 0 && got.Code != "STORE_UNAVAILABLE" {
			break
		}
	}
	return got
}

func (c *checkouts) send(method, path string, body []byte) (got apiAnswer) {
	in := c.world.instances[rand.IntN(len(c.world.instances))]
	req, err := http.NewRequestWithContext(context.Background(), method, "http://"+in.api+path, bytes.NewReader(body))
	if err != nil {
		return got
	}
	req.Header.Set("Authorization", "Bearer "+apiToken)
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.client.Do(req)
	if err != nil {
		return got
	}
	defer resp.Body.Close()
	if json.NewDecoder(resp.Body).Decode(&got) == nil || resp.StatusCode == http.StatusNoContent {
		got.HTTP = resp.StatusCode
	}
	return got
}

// judge waits until each order has finished or been freed, and compares it with the books.
func (c *checkouts) judge(t *testing.T) {
	finished := 0
	for key, id := range c.ids {
		var got apiAnswer
		testenv.Await(t, func() bool {
			got = c.send(http.MethodGet, "/v1/keys/"+id, nil)
			return got.State == "COMPLETED" || got.HTTP == http.StatusNotFound
		}, key+" to end")
		if got.HTTP == http.StatusNotFound {
			assert.Empty(t, c.books(key), "%s was freed", key)
			continue
		}
		finished++
		assert.Equal(t, checkoutSteps, c.books(key), key)
	}
	t.Logf("%d of %d flows finished, with %d resumptions", finished, len(c.ids), c.resumed.Load())
	assert.Greater(t, finished, len(c.ids)/2)
	assert.Positive(t, c.resumed.Load())
}
