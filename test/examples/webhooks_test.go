package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	stripehook "github.com/stripe/stripe-go/v85/webhook"
)

const hookSecret = "whsec_test"

// sender is a provider's webhooks, as its documentation describes them.
type sender struct {
	path, contentType string
	// events are all different, and as alike as that provider's can be.
	events []string
	// deliver returns the body and the headers of one try at an event, signed with secret.
	deliver func(event string, try int, secret string) (body string, header []string)
	// verify is the receiver's check.
	verify func(header http.Header, body string) bool
}

func mac(secret, text string) string {
	h := hmac.New(sha256.New, []byte(secret))
	h.Write([]byte(text))
	return base64.StdEncoding.EncodeToString(h.Sum(nil))
}

// adyenItem is a NotificationRequestItem, with the fields that idem or the signature reads.
type adyenItem struct {
	PSPReference   string            `json:"pspReference"`
	Account        string            `json:"merchantAccountCode"`
	EventCode      string            `json:"eventCode"`
	Success        string            `json:"success"`
	EventDate      string            `json:"eventDate"`
	AdditionalData map[string]string `json:"additionalData"`
}

func (i adyenItem) signature(secret string) string {
	return mac(secret, strings.Join([]string{i.PSPReference, "", i.Account, "order-1042", "2500", "EUR", i.EventCode, i.Success}, ":"))
}

type adyenNotification struct {
	Live  string                 `json:"live"`
	Items []map[string]adyenItem `json:"notificationItems"`
}

var senders = []sender{
	{
		path: "/webhooks/stripe", contentType: jsonType + "; charset=utf-8",
		events: []string{"evt_1 payment_intent.created", "evt_2 payment_intent.succeeded", "evt_3 payment_intent.succeeded"},
		deliver: func(event string, try int, secret string) (string, []string) {
			id, kind, _ := strings.Cut(event, " ")
			// The object's own id comes first, and must not be taken for the event's.
			body := fmt.Sprintf(`{"data":{"object":{"id":"pi_1"}},"id":%q,"object":"event","type":%q,"pending_webhooks":%d}`, id, kind, 9-try)
			signed := stripehook.GenerateTestSignedPayload(&stripehook.UnsignedPayload{Payload: []byte(body), Secret: secret})
			return body, []string{"Stripe-Signature", signed.Header}
		},
		verify: func(header http.Header, body string) bool {
			return stripehook.ValidatePayloadIgnoringTolerance([]byte(body), header.Get("Stripe-Signature"), hookSecret) == nil
		},
	},
	{
		path: "/webhooks/adyen", contentType: jsonType,
		events: []string{
			"7914 Shop AUTHORISATION false", "7914 Shop AUTHORISATION true", "7914 Shop CHARGEBACK true", "7915 Shop CHARGEBACK true",
			"settlement_1.csv Shop REPORT_AVAILABLE true", "settlement_1.csv Kiosk REPORT_AVAILABLE true",
			"7914 Shop CHARGEBACK true,7916 Shop CAPTURE true",
		},
		deliver: func(event string, try int, secret string) (string, []string) {
			n := adyenNotification{Live: "false"}
			for text := range strings.SplitSeq(event, ",") {
				f := strings.Fields(text)
				item := adyenItem{PSPReference: f[0], Account: f[1], EventCode: f[2], Success: f[3], EventDate: time.Unix(int64(try), 0).Format(time.RFC3339)}
				item.AdditionalData = map[string]string{"hmacSignature": item.signature(secret)}
				n.Items = append(n.Items, map[string]adyenItem{"NotificationRequestItem": item})
			}
			body, _ := json.Marshal(n) // Strings can't fail.
			return string(body), []string{"Authorization", "Basic " + mac(secret, fmt.Sprint(try))}
		},
		verify: func(_ http.Header, body string) bool {
			var n adyenNotification
			valid := json.Unmarshal([]byte(body), &n) == nil
			for _, entry := range n.Items {
				item := entry["NotificationRequestItem"]
				valid = valid && item.AdditionalData["hmacSignature"] == item.signature(hookSecret)
			}
			return valid
		},
	},
	// For both of PayPal's kinds the receiver asks PayPal, for which an HMAC stands in here.
	{
		path: "/webhooks/paypal", contentType: jsonType,
		events: []string{"WH-1 PAYMENT.CAPTURE.PENDING", "WH-2 PAYMENT.CAPTURE.COMPLETED"},
		deliver: func(event string, try int, secret string) (string, []string) {
			id, kind, _ := strings.Cut(event, " ")
			body := fmt.Sprintf(`{"resource":{"id":"2GG279541U471931P"},"id":%q,"event_type":%q}`, id, kind)
			return body, []string{"PayPal-Transmission-Id", fmt.Sprint(try), "PayPal-Transmission-Sig", mac(secret, fmt.Sprint(try)+body)}
		},
		verify: func(header http.Header, body string) bool {
			return header.Get("PayPal-Transmission-Sig") == mac(hookSecret, header.Get("PayPal-Transmission-Id")+body)
		},
	},
	{
		path: "/webhooks/paypal-ipn", contentType: formType,
		events: []string{
			"txn_id=61E6&payment_status=Pending", "txn_id=61E6&payment_status=Completed", "txn_id=72F7&parent_txn_id=61E6&payment_status=Refunded",
			"txn_id=83A8&parent_txn_id=61E6&payment_status=Refunded",
		},
		deliver: deliverIPN,
		verify: func(_ http.Header, body string) bool {
			message, sign, _ := strings.Cut(body, "&verify_sign=")
			return sign == mac(hookSecret, message)
		},
	},
	{
		path: "/webhooks/standard", contentType: jsonType,
		events: []string{"msg_1", "msg_2"},
		deliver: func(id string, try int, secret string) (string, []string) {
			const body = `{"type":"invoice.paid","data":{"id":"in_1"}}`
			at := fmt.Sprint(1674087231 + try)
			return body, []string{"webhook-id", id, "webhook-timestamp", at, "webhook-signature", "v1," + mac(secret, id+"."+at+"."+body)}
		},
		verify: func(header http.Header, body string) bool {
			return header.Get("webhook-signature") == "v1,"+mac(hookSecret, header.Get("webhook-id")+"."+header.Get("webhook-timestamp")+"."+body)
		},
	},
}

func deliverIPN(event string, try int, secret string) (string, []string) {
	message := fmt.Sprintf("charset=windows-1252&first_name=J%%F6rg&%s&resend=%t&ipn_track_id=%d", event, try > 1, try)
	return message + "&verify_sign=" + mac(secret, message), nil
}

// receiver checks the signature before it answers, as the recipe asks.
type receiver struct {
	sender
	mu      sync.Mutex
	handled int
	// refusals are the answers to the next genuine deliveries, which then have no effect.
	refusals []int
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body) // A part of it fails the check.
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case !r.verify(request.Header, string(body)):
		w.WriteHeader(http.StatusBadRequest)
	case len(r.refusals) > 0:
		w.WriteHeader(r.refusals[0])
		r.refusals = r.refusals[1:]
	default:
		r.handled++
		fmt.Fprint(w, "event ", r.handled)
	}
}

// testSender has each event forged first, and then refused twice, before it is handled and
// delivered once more. A sender stops at the first 2xx, so any other answer must not stick.
func (c *cookbook) testSender(t *testing.T, s sender) {
	app := &receiver{sender: s}
	c.upstream.Handle("POST "+s.path, app)
	deliver := func(event string, try int, secret string) answer {
		body, header := s.deliver(event, try, secret)
		return send(direct, c.request(t, s.path, s.contentType, body, header...))
	}
	for n, event := range s.events {
		require.Equal(t, answer{status: http.StatusBadRequest}, deliver(event, 1, "guessed"), event)
		refusals := []int{http.StatusConflict, http.StatusFound}
		app.mu.Lock()
		app.refusals = refusals
		app.mu.Unlock()
		for try, status := range refusals {
			require.Equal(t, answer{status: status}, deliver(event, 1+try, hookSecret), event)
		}
		handled := answer{status: http.StatusOK, body: fmt.Sprint("event ", n+1)}
		require.Equal(t, handled, deliver(event, 3, hookSecret), event)
		handled.replayed = true
		assert.Equal(t, handled, deliver(event, 4, hookSecret), event)
		assert.Equal(t, handled, deliver(event, 5, "guessed"), "a forgery that comes later runs nothing")
	}
	if s.contentType == formType {
		for n, keyless := range []string{"txn_type=subscr_signup&subscr_id=I-1", "txn_type=new_case&txn_id=61E6"} {
			assert.Equal(t, answer{status: http.StatusOK, body: fmt.Sprint("event ", len(s.events)+n+1)}, deliver(keyless, 1, hookSecret))
		}
	}
}
