package story

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/demo"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

const (
	// storyTimeout covers the lease of an earlier run that was killed: until that ends,
	// no other process may ask the reconciler.
	storyTimeout = 2 * time.Minute
	verdictPoll  = 25 * time.Millisecond
)

// story is one narrated run. All that it prints comes from real answers.
type story struct {
	out      io.Writer
	url, run string
	client   *http.Client
	runner   *store.Runner
	store    *store.Store
	ledger   *demo.Ledger
	upstream *crashing
	requests atomic.Int32
}

// reply is what the customer sees.
type reply struct {
	status   int
	replayed bool
	body     string
	demo.Charge
	Code protocol.Code `json:"code"`
}

func (r reply) String() string {
	switch {
	case r.Code != "":
		return fmt.Sprintf("%d %s", r.status, r.Code)
	case r.replayed:
		return fmt.Sprintf("%d %s, replayed", r.status, r.ID)
	}
	return fmt.Sprintf("%d %s", r.status, r.ID)
}

func (s *story) key(order int) string { return fmt.Sprintf("order-%s-%d", s.run, order) }

func (s *story) customer() string { return "cus_" + s.run }

func (s *story) note(label, text string) { fmt.Fprintf(s.out, "   %-14s %s\n", label, text) }

func (s *story) tell(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storyTimeout)
	defer cancel()
	fmt.Fprintf(s.out, "The idem gateway at %s is in front of a ledger that, left alone, charges for every request.\n", s.url)
	var first reply
	for n, scene := range []struct {
		title   string
		play    func() error
		charges int
	}{
		{"A double click: two requests for $19.99 at once, with one key.", func() (err error) {
			first, err = s.doubleClick(ctx)
			return err
		}, 1},
		{"A changed amount: the same key comes back for $1,999.00.", func() error {
			return s.expect(ctx, "request", 1, 199900, func(r reply) bool { return r.Code == protocol.PayloadMismatch })
		}, 1},
		{"A retry: the first request again, as after a timeout.", func() error {
			return s.expect(ctx, "retry", 1, 1999, func(r reply) bool { return r.replayed && r.body == first.body })
		}, 1},
		{"A crash in mid-charge: the ledger books a second order, and its connection dies before it answers.", func() error {
			return s.crash(ctx, 2, afterCommit)
		}, 2},
		{"A crash that looks the same from outside, but comes before a third order is booked.", func() error {
			return s.crash(ctx, 3, beforeCommit)
		}, 3},
	} {
		fmt.Fprintf(s.out, "\n%d. %s\n", n+1, scene.title)
		if err := scene.play(); err != nil {
			return err
		}
		summary, err := s.ledger.Summary(ctx, s.customer())
		if err != nil {
			return err
		}
		s.note("charges made", fmt.Sprint(summary.Charges))
		if summary.Charges != scene.charges || !summary.Balanced {
			return fmt.Errorf("the ledger should have %d balanced charges, and has %+v", scene.charges, summary)
		}
	}
	summary, err := s.ledger.Summary(ctx, s.customer())
	if err != nil {
		return err
	}
	fmt.Fprintf(s.out, "\n%d requests for 3 orders made %d charges. Debits are %d cents and credits %d.\n",
		s.requests.Load(), summary.Charges, summary.Totals[0].Debits, summary.Totals[0].Credits)
	fmt.Fprint(s.out, "\n6. A checkout of three steps, as a flow, at a provider that acts on every request.\n")
	return s.checkout(ctx)
}

func (s *story) doubleClick(ctx context.Context) (reply, error) {
	var clicks [2]reply
	var group errgroup.Group
	for n := range clicks {
		group.Go(func() (err error) {
			clicks[n], err = s.pay(ctx, 1, 1999)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return reply{}, err
	}
	if clicks[0].replayed {
		clicks[0], clicks[1] = clicks[1], clicks[0]
	}
	s.note("one click", clicks[0].String())
	s.note("the other", clicks[1].String())
	if clicks[0].status != http.StatusCreated || clicks[0].body != clicks[1].body {
		return reply{}, fmt.Errorf("both clicks should get one charge, and got %v and %v", clicks[0], clicks[1])
	}
	return clicks[0], nil
}

func (s *story) crash(ctx context.Context, order int, point crashPoint) error {
	const amount = 500
	s.upstream.plan.Store(s.key(order), point)
	if err := s.expect(ctx, "request", order, amount, func(r reply) bool { return r.Code == protocol.OutcomeUnknown }); err != nil {
		return err
	}
	s.note("idem", "holds the key as a dead letter, and asks the ledger's database")
	for {
		log, err := s.store.FindLog(ctx, s.key(order))
		if err != nil {
			return fmt.Errorf("waiting for the reconciler: %w", err)
		}
		if len(log) > 0 {
			s.note("verdict", strings.ReplaceAll(string(log[0].Kind), "_", " ")+": "+log[0].Reason)
			break
		}
		time.Sleep(verdictPoll)
	}
	return s.expect(ctx, "retry", order, amount, func(r reply) bool {
		return r.status == http.StatusCreated && r.replayed == (point == afterCommit)
	})
}

func (s *story) expect(ctx context.Context, label string, order, amount int, right func(reply) bool) error {
	r, err := s.pay(ctx, order, amount)
	if err != nil {
		return err
	}
	if s.note(label, r.String()); !right(r) {
		return fmt.Errorf("the answer should not be %v", r)
	}
	return nil
}

func (s *story) pay(ctx context.Context, order, amount int) (reply, error) {
	payload := fmt.Sprintf(`{"amount": %d, "currency": "usd", "customer": %q}`, amount, s.customer())
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/v1/charges", strings.NewReader(payload))
	if err != nil {
		return reply{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(server.HeaderKey, s.key(order))
	s.requests.Add(1)
	response, err := s.client.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{}, err
	}
	r := reply{status: response.StatusCode, replayed: response.Header.Get(server.HeaderReplayed) == "true", body: string(body)}
	err = json.Unmarshal(body, &r)
	return r, err
}

func (s *story) invite(serving bool) {
	if serving {
		fmt.Fprint(s.out, "\nThe gateway stays up until you press Ctrl-C. Send this twice, then change the amount:\n")
	} else {
		fmt.Fprint(s.out, "\nWhile the gateway is up, send this twice, then change the amount:\n")
	}
	fmt.Fprintf(s.out, "\n  curl -i %s/v1/charges -H 'Idempotency-Key: %s' -d amount=2500 -d currency=usd\n", s.url, s.key(4))
	fmt.Fprintf(s.out, "\nCount the charges of every run:\n\n  curl %s/v1/ledger\n", s.url)
}
