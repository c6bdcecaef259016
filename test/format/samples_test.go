package format

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"maps"
	"net/http"
	"unicode/utf8"
)

// fate is what becomes of a sample's attempt.
type fate int

const (
	completes fate = iota
	isDeclined
	fails          // with a 500, which leaves a dead letter
	isConfirmed    // fails, and gets the verdict executed
	isFreed        // fails, and gets the verdict no effect
	keepsRunning   // until its process crashes
	isRerun        // fails, and its retry succeeds
	endsLate       // succeeds after its lease has ended
	conflicts      // ends late, and against a verdict
	commits        // in the ledger
	commitsUnheard // commits, and then fails
	isFencedOut    // fails, and the ledger gets its fence
)

func (f fate) status() int {
	switch f {
	case completes, endsLate, conflicts, commits:
		return http.StatusCreated
	case isDeclined:
		return http.StatusPaymentRequired
	default:
		return http.StatusInternalServerError
	}
}

// sample is a request for the generator to send.
type sample struct {
	name, via, target, contentType, body string
	header                               map[string]string
	fate                                 fate
	// refusal is the code that a retry gets, if it gets no replay.
	refusal string
}

// stage is the life of one process.
type stage struct {
	name                    string
	old, evicted, encrypted bool
	samples                 []sample
}

const (
	typeJSON = "application/json"
	typeForm = "application/x-www-form-urlencoded"
	charges  = "/v1/charges"
	reruns   = "/v1/reruns"
	bookings = "/v1/bookings"
	// order has each thing that the canonical form of JSON treats in its own way.
	order = "\uFEFF" + `{"currency": "eur", "amount": 12.50, "big": 123456789012345678901234567890, "tiny": -1E-7, "zero": -0.0,
		"note": "caf\u00e9 \ud83d\ude00 \"\/\n", "é": null, "items": [{"z": true, "a": false}, [], {}, "1", 1e2]}`
	upload = "--b\r\nContent-Disposition: form-data; name=\"receipt\"; filename=\"r.txt\"\r\nContent-Type: text/plain\r\n\r\npaid\r\n" +
		"--b\r\nContent-Disposition: form-data; name=\"amount\"\r\n\r\n500\r\n--b--\r\n"
)

func charge(name string, f fate, refusal string) sample {
	return sample{name: name, via: "api-key", target: charges, contentType: typeJSON, body: `{"amount":500}`, fate: f, refusal: refusal}
}

func gzipped(text string) string {
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	_, _ = zip.Write([]byte(text)) // to memory
	_ = zip.Close()
	return zipped.String()
}

func stages() []stage {
	shop := map[string]string{"X-Shop": "acme"}
	finished := []sample{charge("completed", completes, ""), charge("declined", isDeclined, ""), charge("confirmed", isConfirmed, "")}

	return []stage{
		{name: "expired", old: true, evicted: true, samples: []sample{
			charge("completed", completes, "RESPONSE_EXPIRED"),
			charge("declined", isDeclined, "RESPONSE_EXPIRED"),
			charge("confirmed", isConfirmed, "RESPONSE_EXPIRED"),
			charge("closed dead letter", fails, "OUTCOME_UNKNOWN"),
		}},
		{name: "archived", evicted: true, samples: append([]sample{
			{name: "JSON", via: "api-key", target: charges + "?b=2&a=1+1&a=%7E", contentType: "Application/JSON; charset=utf-8", body: order},
			{name: "large JSON object", via: "api-key", target: charges, contentType: "application/vnd.api+json", body: fmt.Sprintf(`{"b":{"z":"%0300d","a":1},"a":2}`, 0)},
			{name: "broken JSON", via: "api-key", target: charges, contentType: typeJSON, body: `{"amount":1,"amount":2}`},
			{name: "form", via: "header:X-Shop", header: shop, target: charges, contentType: typeForm, body: "currency=usd&amount=500&meta%5Bnote%5D=a+b%26c&tag=2&tag=1&bare&empty="},
			{name: "multipart", via: "single", target: charges, contentType: "multipart/form-data; boundary=b", body: upload},
			{name: "mixed multipart", via: "single", target: charges, contentType: "multipart/mixed; boundary=b", body: upload},
			{name: "gzip", via: "header:X-Shop", header: map[string]string{"X-Shop": "acme", "Content-Encoding": "gzip"}, target: charges, contentType: typeJSON, body: gzipped(order)},
			{name: "other coding", via: "api-key", header: map[string]string{"Content-Encoding": "br"}, target: charges, contentType: typeJSON, body: "\x0b\x00\x80\x31\x03"},
			{name: "raw", via: "single", target: charges, contentType: "application/octet-stream", body: "\x00\xff\r\npay"},
			{name: "no body, odd path", via: "api-key", target: "/v1//x/../%63harges/ch%201/Capture/"},
			{name: "scope headers", via: "api-key", header: map[string]string{"X-Partner": "p1", "X-Account": "acct 1"}, target: "/v1/partners/aB/payouts"},
			{name: "key in the body", via: "single", target: "/v1/events", contentType: typeJSON, body: `{"id":1017,"sent_at":5,"items":[{"nonce":1,"sku":"a"}]}`},
			{name: "no fingerprint", via: "single", target: "/v1/pings", body: "ping"},
			{name: "not kept", via: "api-key", target: "/v1/cards", refusal: "RESPONSE_NOT_KEPT"},
			{name: "claim", via: viaKeyAPI, target: "/v1/claims", contentType: typeJSON, header: map[string]string{"Authorization": "Bearer " + apiToken},
				body: `{"endpoint":"POST /charges","key":"order-1","token":"attempt-1","payload":{"currency":"usd","amount":5.0}}`},
			charge("freed", isFreed, ""),
		}, finished...)},
		{name: "archived encrypted", evicted: true, encrypted: true, samples: finished},
		{name: "hot", samples: append([]sample{charge("freed", isFreed, "")}, finished...)},
		{name: "hot encrypted", encrypted: true, samples: append([]sample{
			charge("dead letter", fails, "OUTCOME_UNKNOWN"),
			charge("processing", keepsRunning, "OUTCOME_UNKNOWN"),
		}, finished...)},
	}
}

// extraStages has the rules that need a service, the rarer log entries, and sqltx's table.
func extraStages() []stage {
	to := func(target string, s sample) sample { s.target = target; return s }
	as := func(name, via, target, credential string) sample {
		s := to(target, charge(name, completes, ""))
		s.via, s.header = via, map[string]string{"Authorization": "Bearer " + credential}
		return s
	}
	logged := []sample{to(reruns, charge("rerun", isRerun, "")), charge("late", endsLate, ""), charge("conflict", conflicts, "")}
	return []stage{
		{name: "archived", evicted: true, samples: append([]sample{
			as("jwt", viaJWT, charges, signedToken(`"acme"`)),
			as("jwt with a number", viaJWT, charges, signedToken("1017")),
			as("jwt on a route", "single", "/v1/by-jwt", signedToken(`"acme"`)),
			as("auth", viaAuth, charges, "session-of-acme"),
			as("auth with an @", viaAuth, charges, "session-of-@acme"),
			as("auth on a route", "single", "/v1/by-auth", "session-of-acme"),
			as("named auth on a route", viaAuth, "/v1/by-named-auth", "session-of-acme"),
		}, logged...)},
		{name: "hot", encrypted: true, samples: append([]sample{
			to(bookings, charge("committed", commits, "")),
			to(bookings, charge("committed unheard", commitsUnheard, "OUTCOME_UNKNOWN")),
			to(bookings, charge("fenced out", isFencedOut, "OUTCOME_UNKNOWN")),
		}, logged...)},
	}
}

func (s sample) request(key string) request {
	r := request{Via: s.via, Target: s.target, Header: map[string]string{"Idempotency-Key": key}}
	if s.via == "api-key" {
		r.Header["Authorization"] = "Bearer fixture-credential"
	}
	if s.contentType != "" {
		r.Header["Content-Type"] = s.contentType
	}
	maps.Copy(r.Header, s.header)
	if utf8.ValidString(s.body) {
		r.Text = s.body
	} else {
		r.Bytes = []byte(s.body)
	}
	return r
}
