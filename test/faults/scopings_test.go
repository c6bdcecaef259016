//go:build unix

package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/idem/idem/store/storetest/testenv"
)

// customers bounds the payments under way, so that a busy machine gets less load.
const customers = 48

// rotation is one customer whose machines have either of two credentials. Each request takes
// them in turn, and goes again with the other if it has a twin.
type rotation struct {
	http.RoundTripper
	sent, twins atomic.Int64
}

func (r *rotation) RoundTrip(req *http.Request) (*http.Response, error) {
	payload, err := io.ReadAll(req.Body)
	for n := r.sent.Add(1); err == nil; n++ {
		try := req.Clone(req.Context())
		try.Body = io.NopCloser(bytes.NewReader(payload))
		try.Header.Set("Authorization", fmt.Sprint("Bearer credential-", n%2))
		try.Header.Set("Stripe-Account", "acct_1")
		resp, err := r.RoundTripper.RoundTrip(try)
		if err != nil {
			return nil, err
		}
		body, err := io.ReadAll(resp.Body)
		switch err = errors.Join(err, resp.Body.Close()); {
		case err != nil:
			return nil, err
		case bytes.Contains(body, []byte("TENANT_UNAVAILABLE")):
			return nil, errors.New("a busy machine kept the auth service from answering")
		case !bytes.Contains(body, []byte("CREDENTIAL_CHANGED")):
			resp.Body = io.NopCloser(bytes.NewReader(body))
			return resp, nil
		}
		r.twins.Add(1)
	}
	return nil, err
}

// payOneAmount is load.pay with a random key. It never changes the amount, since that with
// another credential is another customer's payment.
func (l *load) payOneAmount(n uint64) {
	random := rand.New(rand.NewPCG(l.seed, n))
	p := payment{fmt.Sprintf("%08x-7425-40de-944b-e07fc1f90ae7", n), bankPath, l.quirks[random.IntN(len(l.quirks))]}
	l.mu.Lock()
	l.payments = append(l.payments, p)
	l.mu.Unlock()
	var clicks sync.WaitGroup
	for _, delay := range []time.Duration{0, 0, 0, brief(random), between(random, 0, 2*maxRevisit)} {
		in := anyInstance(l.world, random)
		clicks.Go(func() {
			time.Sleep(delay)
			l.send(in, p, 1, requestTimeout)
		})
	}
	clicks.Wait()
}

func TestScopingsChangeAndCredentialsRotate(t *testing.T) {
	size, seed := chosenRun(t)
	w := newWorld(t, layout{flags: append([]string{"--tenant", "api-key"}, hurried...), delay: 2 * time.Millisecond})
	auth := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"id":"acme"}`) }))
	t.Cleanup(auth.Close)
	l := newLoad(t, w, seed, unreliable)
	customer := &rotation{RoundTripper: l.client.Transport}
	l.client.Transport = customer

	ctx, cancel := context.WithCancel(t.Context())
	var loading sync.WaitGroup
	loading.Go(func() {
		var payers errgroup.Group
		payers.SetLimit(customers)
		for n, pace := uint64(0), rate.NewLimiter(rate.Limit(size.keysPerSecond), 8); pace.Wait(ctx) == nil; n++ {
			payers.Go(func() error { l.payOneAmount(n); return nil })
		}
		_ = payers.Wait()
	})
	stop := func() { cancel(); loading.Wait() }
	t.Cleanup(stop)

	changes := []struct {
		route string
		flags []string
	}{
		{route: "scope-headers: [Stripe-Account]"},
		{route: "ignore-fields: [currency]"},
		{route: "max-execution: 3s", flags: []string{"--tenant", "auth:" + auth.URL, "--auth-field", "/id"}},
		{}, // This one rolls the first back.
	}
	random := rand.New(rand.NewPCG(seed, 0))
	order, original := random.Perm(len(w.instances)), map[*instance][]string{}
	for i, change := range changes {
		in := w.instances[order[i%(len(changes)-1)]]
		if original[in] == nil {
			original[in] = in.command.Args
		}
		if in.command.Args = slices.Concat(original[in], change.flags); change.route != "" {
			require.NoError(t, os.WriteFile(in.path("routes.yaml"), []byte("routes:\n  - match: POST "+bankPath+"\n    "+change.route+"\n"), 0o600))
			in.addFlags("--config", in.path("routes.yaml"))
		}
		target := l.tally()[answered] + customers
		testenv.Await(t, func() bool { return l.tally()[answered] >= target }, "payments")
		if i%2 == 0 {
			in.kill(t)
		} else {
			in.drain(t)
		}
		in.start(t)
	}
	tool := w.open(t, 0)
	testenv.Await(t, func() bool {
		status, err := tool.Status(t.Context())
		return err == nil && len(status.Scopings) >= len(changes)-1
	}, "the new scopings")
	stop()
	status := settleAndJudge(t, w, l)
	t.Logf("%d scopings, %d twins, %d keys: %v", len(status.Scopings), customer.twins.Load(), len(l.payments), l.tally())
	assert.Positive(t, customer.twins.Load())
	assert.Positive(t, status.Archive.Horizon, "records were evicted")
}
