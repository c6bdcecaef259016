//go:build unix

package faults

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/idem/idem/server"
)

// quirk is how the bank treats the first request that reaches it with a key.
type quirk string

const (
	plain      quirk = ""
	slow       quirk = "slow"       // charges, and answers much later: a crash often lands between
	declines   quirk = "declines"   // a final 402
	throttles  quirk = "throttles"  // 429, which frees the key
	failsEarly quirk = "fails"      // 500 before the charge
	failsLate  quirk = "fails late" // 500 after it
)

const slowAnswer = 700 * time.Millisecond

// order is the body of a payment, to the bank or the ledger.
type order struct {
	Amount   int    `json:"amount"`
	Currency string `json:"currency"`
	// Customer repeats the key, so that the books can be checked without idem's help.
	Customer string `json:"customer"`
	Quirk    quirk  `json:"description"`
}

// bank is an upstream that charges every request it gets. The ledger can't show a
// fault in idem's lock, since sqltx's row would stop the second charge.
//
// Its only defence is to keep its word: after answering "no effect" about an attempt,
// it refuses that attempt. Otherwise a paused instance could send its request after
// any wait, which is beyond what idem promises.
type bank struct {
	mu       sync.Mutex
	accounts map[string]*account
	serial   int
}

// account is what the bank knows of one key.
type account struct {
	seen      bool
	fencedOut int64
	charges   []charge
	status    int
	body      string
}

func newBank() *bank { return &bank{accounts: map[string]*account{}} }

func (b *bank) account(key string) *account {
	if b.accounts[key] == nil {
		b.accounts[key] = &account{}
	}
	return b.accounts[key]
}

func (b *bank) transfer(w http.ResponseWriter, r *http.Request) {
	var o order
	fence, err := strconv.ParseInt(r.Header.Get(server.HeaderFence), 10, 64)
	if err != nil || json.NewDecoder(r.Body).Decode(&o) != nil {
		w.WriteHeader(http.StatusInternalServerError) // a killed instance can leave half a request
		return
	}
	status, body := b.book(o, fence)
	if o.Quirk == slow {
		time.Sleep(slowAnswer)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = fmt.Fprint(w, body)
}

func (b *bank) book(o order, fence int64) (status int, body string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a := b.account(o.Customer)
	first := !a.seen
	a.seen = true
	switch {
	case fence <= a.fencedOut, first && o.Quirk == failsEarly:
		return http.StatusInternalServerError, "{}"
	case first && o.Quirk == throttles:
		return http.StatusTooManyRequests, "{}"
	}
	b.serial++
	c := charge{id: fmt.Sprint("tr_", b.serial), amount: o.Amount, from: now(), to: now()}
	a.charges, a.status, a.body = append(a.charges, c), http.StatusCreated, fmt.Sprintf(`{"id":%q,"amount":%d}`, c.id, c.amount)
	if o.Quirk == declines {
		a.status = http.StatusPaymentRequired
	}
	if first && o.Quirk == failsLate {
		return http.StatusInternalServerError, "{}"
	}
	return a.status, a.body
}

func (b *bank) reconcile(w http.ResponseWriter, r *http.Request) {
	var question struct {
		Key   string
		Fence int64
	}
	if json.NewDecoder(r.Body).Decode(&question) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	a := b.account(question.Key)
	if len(a.charges) == 0 {
		a.fencedOut = max(a.fencedOut, question.Fence)
		_, _ = fmt.Fprint(w, `{"outcome":"no_effect"}`)
		return
	}
	_, _ = fmt.Fprintf(w, `{"outcome":"executed","status":%d,"headers":{"Content-Type":["application/json"]},"body":%q}`, a.status, a.body)
}

// charges returns the charges of each key that has any.
func (b *bank) charges() map[string][]charge {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := make(map[string][]charge, len(b.accounts))
	for key, a := range b.accounts {
		if len(a.charges) > 0 {
			all[key] = a.charges
		}
	}
	return all
}
