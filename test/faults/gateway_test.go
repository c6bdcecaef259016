//go:build unix

package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/idem/idem/server"
	"github.com/idem/idem/store/protocol"
)

// throughGateway makes one request to an instance's gateway.
func (l *load) throughGateway(in *instance, p payment, amount int, timeout time.Duration) (o outcome, answer, charge string) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	target := p.path
	body, _ := json.Marshal(order{amount, "usd", p.key, p.quirk}) // An order always encodes.
	if amount == giveUp {
		target, body = protocol.CancelPath+"?endpoint="+url.QueryEscape("POST "+p.path), nil
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+in.listen+target, bytes.NewReader(body))
	if err != nil {
		return unexpected, err.Error(), ""
	}
	// Go would resend it on a dead connection, unseen by the history, if it could get its body again.
	req.GetBody = nil
	req.Header = http.Header{
		server.HeaderKey: {p.key}, "Content-Type": {"application/json"},
		"Authorization": {fmt.Sprint("Bearer credential-", p.credential)}, accountHeader: {"acct_1"},
	}
	resp, err := l.client.Do(req)
	if err != nil {
		return lost, "", ""
	}
	defer resp.Body.Close()
	if body, err = io.ReadAll(resp.Body); err != nil {
		return lost, "", ""
	}
	answer = fmt.Sprint(resp.StatusCode, " ", resp.Header["Content-Type"], resp.Header["Location"], " ", string(body))
	var fields struct{ ID, Code, State string }
	if json.Unmarshal(body, &fields) != nil {
		return unexpected, answer, ""
	}
	switch {
	case fields.Code == "CREDENTIAL_CHANGED" && p.path == payoutPath:
		return twin, answer, ""
	case fields.Code == "NOT_FOUND" && p.path == payoutPath && amount == giveUp: // The rule api-key has no self-service.
		return refused, answer, ""
	case amount == giveUp:
		return classifyCancel(fields.Code, fields.State), answer, ""
	}
	return classifyPayment(resp, fields.Code), answer, fields.ID
}

var outcomeOfCode = map[string]outcome{
	"PAYLOAD_MISMATCH": mismatch, "REQUEST_IN_FLIGHT": inFlight, "OUTCOME_UNKNOWN": inDoubt, "KEY_CANCELLED": cancelled,
	"STORE_UNAVAILABLE": refused, "TENANT_UNAVAILABLE": refused, "OVERLOADED": refused, "UPSTREAM_UNREACHABLE": refused,
}

func classifyPayment(resp *http.Response, code string) outcome {
	if o, known := outcomeOfCode[code]; known {
		return o
	}
	final := resp.StatusCode == http.StatusCreated || resp.StatusCode == http.StatusPaymentRequired
	switch replay := resp.Header.Get(server.HeaderReplayed) == "true"; {
	case final && replay:
		return replayed
	case final:
		return answered
	case resp.StatusCode == http.StatusTooManyRequests && !replay:
		return freed
	case resp.StatusCode == http.StatusInternalServerError && !replay && code == "":
		return inDoubt
	}
	return unexpected
}

var outcomeOfState = map[string]outcome{
	"CANCELLED": cancelled, "PROCESSING": inFlight, "IN_DOUBT": inDoubt, "COMPLETED": tooLate, "FAILED": tooLate,
}

// classifyCancel reads the answer of the gateway or of the key API.
func classifyCancel(code, state string) outcome {
	if o, known := outcomeOfState[state]; known && code == "" {
		return o
	}
	if outcomeOfCode[code] == refused {
		return refused
	}
	return unexpected
}
