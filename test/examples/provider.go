package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// provider stands in for a payment provider, for the Express and TypeScript examples.
// It deduplicates nothing, so that every double charge would show.
type provider struct {
	// afterCharge runs between a charge and its answer.
	afterCharge func()

	mu      sync.Mutex
	charges []providerCharge
}

type providerCharge struct {
	ID        string `json:"id"`
	Amount    int64  `json:"amount"`
	Reference string `json:"reference"`
}

func serveProvider(ctx context.Context, opts options) error {
	return serve(ctx, opts.listen, (&provider{afterCharge: func() { time.Sleep(opts.delay) }}).handler())
}

func (p *provider) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /charges", func(w http.ResponseWriter, r *http.Request) {
		var charge providerCharge
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4<<10)).Decode(&charge); err != nil {
			http.Error(w, "the body must be JSON", http.StatusBadRequest)
			return
		}
		p.mu.Lock()
		charge.ID = fmt.Sprintf("ch_%d", len(p.charges)+1)
		p.charges = append(p.charges, charge)
		p.mu.Unlock()
		p.afterCharge()
		_ = json.NewEncoder(w).Encode(charge)
	})
	mux.HandleFunc("GET /charges", func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(p.find(r.URL.Query().Get("reference")))
	})
	return mux
}

// find returns the charges with a reference, or with "" all of them.
func (p *provider) find(reference string) []providerCharge {
	p.mu.Lock()
	defer p.mu.Unlock()
	found := []providerCharge{}
	for _, charge := range p.charges {
		if reference == "" || charge.Reference == reference {
			found = append(found, charge)
		}
	}
	return found
}
