//go:build unix

package faults

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
)

const (
	// keyAPIPath marks a payment that its client makes at the bank itself, under a claim.
	keyAPIPath = "/v1/claims"
	// transfer is the endpoint of those claims.
	transfer = "transfer"
	apiToken = "the-fault-suites-own-bearer-token-0123456789"
)

func (in *instance) serveKeyAPI(t testing.TB) {
	in.api = testenv.FreeAddress(t)
	require.NoError(t, os.WriteFile(in.path("api-tokens"), []byte(apiToken+" functions\n"), 0o600))
	in.addFlags("--api-listen", in.api, "--api-tokens", in.path("api-tokens"))
}

// apiReply has the members of every answer of the key API. http is 0 if there was none.
type apiReply struct {
	http                         int
	text                         string
	ID, Key, Code, State, Ticket string
	StepID                       string `json:"step_id"`
	Fence                        int64
	Status                       int
	Headers                      http.Header
	Body                         string
}

type members map[string]any

// throughKeyAPI makes one payment or cancel, which may take several calls.
func (l *load) throughKeyAPI(in *instance, p payment, amount int, timeout time.Duration) (o outcome, answer, charge string) {
	if amount != giveUp {
		return l.function(in, p, amount, timeout)
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	reply := l.callAPI(ctx, in, http.MethodPost, "/v1/cancel", members{"endpoint": transfer, "key": p.key})
	if reply.http == 0 {
		return lost, "", ""
	}
	return classifyCancel(reply.Code, reply.State), reply.text, ""
}

// function is one run of a serverless function: it claims at one instance, charges, and finishes
// at another. Among unreliable clients it sends no heartbeats, and dies at its timeout wherever it is.
func (l *load) function(in *instance, p payment, amount int, timeout time.Duration) (o outcome, answer, charge string) {
	ttl := leaseTTL
	if !slices.Contains(l.quirks, failsLate) {
		ttl, timeout = patience, patience
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	token, payload := rand.Text(), order{amount, "usd", p.key, p.quirk}
	first := slices.Index(l.world.instances[:], in)
	claim := l.insist(ctx, first, keyAPIPath, members{
		"endpoint": transfer, "key": p.key, "token": token, "payload": payload, "ttl_seconds": ttl.Seconds(),
	})
	switch o, known := outcomeOfCode[claim.Code]; {
	case claim.http == 0:
		return lost, "", ""
	case known:
		return o, claim.text, ""
	case claim.http == http.StatusOK:
		return finalAnswer(replayed, claim.Status, claim.Headers, claim.Body)
	case claim.Code == "CLAIM_LOST": // A repeat found that the claim had landed unheard, and lapsed.
		return lost, claim.text, ""
	case claim.http != http.StatusCreated:
		return unexpected, claim.text, ""
	}

	status, body := l.world.bank.book(payload, claim.Fence)
	if p.quirk == slow {
		time.Sleep(slowAnswer)
	}
	headers, finish := http.Header{"Content-Type": {"application/json"}}, members{"token": token}
	switch status {
	case http.StatusInternalServerError:
		o, finish["outcome"] = inDoubt, "pending"
	case http.StatusTooManyRequests:
		o, finish["outcome"] = freed, "no_effect"
	default:
		o, answer, charge = finalAnswer(answered, status, headers, body)
		maps.Copy(finish, members{"outcome": "executed", "status": status, "headers": headers, "body": body})
	}
	report := func() apiReply { return l.insist(ctx, first+1, keyAPIPath+"/"+claim.ID+"/finish", finish) }
	reply := report()
	// During an election every instance refuses at once. A reliable client pauses, and says it again.
	for ttl == patience && ctx.Err() == nil && (reply.http == 0 || reply.Code == "STORE_UNAVAILABLE") {
		time.Sleep(100 * time.Millisecond)
		reply = report()
	}
	switch reply.http {
	case 0, http.StatusOK, http.StatusConflict, http.StatusServiceUnavailable:
		return o, answer, charge
	default:
		return unexpected, reply.text, ""
	}
}

func finalAnswer(o outcome, status int, headers http.Header, body string) (_ outcome, answer, charge string) {
	var booked struct{ ID string }
	if json.Unmarshal([]byte(body), &booked) != nil {
		o = unexpected
	}
	return o, fmt.Sprint(status, " ", headers["Content-Type"], " ", body), booked.ID
}

// insist repeats a call that gets no answer or a 503, at each instance in turn.
func (l *load) insist(ctx context.Context, first int, path string, body members) (reply apiReply) {
	for n := range l.world.instances {
		reply = l.callAPI(ctx, l.world.instances[(first+n)%len(l.world.instances)], http.MethodPost, path, body)
		if reply.http != 0 && reply.http != http.StatusServiceUnavailable {
			break
		}
	}
	return reply
}

func (l *load) callAPI(ctx context.Context, in *instance, method, path string, body members) (reply apiReply) {
	var encoded []byte
	if body != nil {
		encoded, _ = json.Marshal(body) // Each of these bodies encodes.
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://"+in.api+path, bytes.NewReader(encoded))
	if err != nil {
		return reply
	}
	req.Header = http.Header{"Authorization": {"Bearer " + apiToken}, "Content-Type": {"application/json"}}
	resp, err := l.client.Do(req)
	if err != nil {
		return reply
	}
	defer resp.Body.Close()
	if text, err := io.ReadAll(resp.Body); err == nil {
		_ = json.Unmarshal(text, &reply) // An answer without its members is judged unexpected.
		reply.http, reply.text = resp.StatusCode, string(text)
	}
	return reply
}
