package sdk

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem/store/storetest/testenv"
)

// provider stands for a warehouse, a payment provider and a carrier. It deduplicates nothing.
//
//	POST /{step} {"key", "order"}   201 {"id"}, or 402 for the step "charge" of an order named "declined…"
//	GET  /{step}/{key}              200 {"id"}, or 404
type provider struct {
	url string
	// gates are named "ORDER STEP", and stall the answer once the effect is made.
	gates

	mu      sync.Mutex
	byKey   map[string]string
	byOrder map[string][]string
}

func newProvider(t *testing.T) *provider {
	p := &provider{byKey: map[string]string{}, byOrder: map[string][]string{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /{step}", p.act)
	mux.HandleFunc("GET /{step}/{key}", p.find)
	srv := httptest.NewServer(mux)
	t.Cleanup(srv.Close)
	p.url = srv.URL
	return p
}

func (p *provider) act(w http.ResponseWriter, r *http.Request) {
	var effect struct{ Key, Order string }
	step := r.PathValue("step")
	if json.NewDecoder(r.Body).Decode(&effect) != nil || effect.Key == "" || effect.Order == "" {
		http.Error(w, "send a key and an order", http.StatusBadRequest)
		return
	}
	if step == "charge" && strings.HasPrefix(effect.Order, "declined") {
		http.Error(w, "declined", http.StatusPaymentRequired)
		return
	}
	id := step + " of " + effect.Order
	p.mu.Lock()
	p.byKey[step+" "+effect.Key], p.byOrder[effect.Order] = id, append(p.byOrder[effect.Order], step)
	p.mu.Unlock()
	p.pass(effect.Order + " " + step)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, `{"id":%q}`, id)
}

func (p *provider) find(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if id, ok := p.byKey[r.PathValue("step")+" "+r.PathValue("key")]; ok {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"id":%q}`, id)
	} else {
		http.NotFound(w, r)
	}
}

// effects returns the steps that have taken effect for an order, in order.
func (p *provider) effects(order string) []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byOrder[order]
}

// gates stall the first request that comes to each of them.
type gates struct{ held sync.Map }

type gate struct{ reached, released chan struct{} }

// hold closes a gate. reached waits for a request to come to it.
func (g *gates) hold(t *testing.T, name string) (reached, release func()) {
	held := gate{make(chan struct{}), make(chan struct{})}
	g.held.Store(name, held)
	release = sync.OnceFunc(func() { close(held.released) })
	t.Cleanup(release)
	return func() {
		select {
		case <-held.reached:
		case <-time.After(testenv.Patience):
			t.Fatalf("no request came to %q", name)
		}
	}, release
}

// pass reports whether the request was stalled.
func (g *gates) pass(name string) bool {
	held, ok := g.held.LoadAndDelete(name)
	if ok {
		close(held.(gate).reached)
		<-held.(gate).released
	}
	return ok
}
