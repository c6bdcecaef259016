// Package webhook calls an app's own services over HTTP: a reconciler, which is asked how an
// attempt ended, and a receiver, which is told of events.
package webhook

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/idem/idem/server/internal/jsonbody"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// DefaultName is the default of Config.Name.
const DefaultName = "http"

// Config says whom to call.
type Config struct {
	// URL gets a POST. It answers a Question with 200 and a protocol.Verdict, and an Event
	// with any 2xx.
	URL string
	// Secret signs each message as Standard Webhooks does. It is base64, with or
	// without "whsec_" in front. Empty sends them unsigned.
	Secret string
	// Name is a reconciler's, and is stored in records (default "http"). It must stay the same
	// when the URL moves, or the dead letters that exist are left to an operator.
	Name string
	// Timeout bounds one call (10 s).
	Timeout time.Duration
	// TLS is for a private CA or a client certificate.
	TLS *tls.Config
}

// Question is the body that a reconciler gets.
type Question struct {
	ID        store.ID     `json:"id"`
	Key       string       `json:"key"`
	Tenant    string       `json:"tenant"`
	Endpoint  string       `json:"endpoint"`
	Labels    store.Labels `json:"labels"`
	Fence     int64        `json:"fence"`
	StartedAt time.Time    `json:"started_at"`
	// Cause says why the attempt is in doubt, and Status is that of the answer that raised
	// the doubt, if there was one.
	Cause  string `json:"cause"`
	Status int    `json:"status,omitzero"`
}

// New returns a reconciler for store.Config.Reconcilers. The store applies the waiting
// rule to its "no effect", unless that answer says that it is fenced. Any answer but a
// 200 with a valid verdict is an error, which leaves the dead letter.
func New(cfg Config) (store.Reconciler, error) {
	s, err := newService(cfg, "a reconciler")
	if err != nil {
		return store.Reconciler{}, err
	}
	return store.Reconciler{Name: cmp.Or(cfg.Name, DefaultName), Ask: s.ask}, nil
}

func (s *service) ask(ctx context.Context, rec store.Record) (store.Verdict, error) {
	// Each question has an id of its own, so that a receiver which drops repeated
	// messages looks again.
	resp, err := post(ctx, s, "msg_"+rand.Text(), Question{
		ID: rec.ID, Key: rec.Key, Tenant: rec.Tenant, Endpoint: rec.Endpoint, Labels: rec.Labels, Fence: rec.Fence,
		StartedAt: rec.StartedAt.UTC(), Cause: rec.Cause, Status: rec.Status,
	})
	if err != nil {
		return store.Verdict{}, fmt.Errorf("asking the reconciler: %w", err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return store.Verdict{}, fmt.Errorf("the reconciler answered %d, not 200", resp.StatusCode)
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, protocol.MaxVerdict))
	if err != nil {
		return store.Verdict{}, fmt.Errorf("reading the reconciler's answer, of at most %d MiB: %w", protocol.MaxVerdict>>20, err)
	}
	var answer protocol.Verdict
	if err := jsonbody.Decode(body, &answer); err != nil {
		return store.Verdict{}, fmt.Errorf("the reconciler's answer: %w", err)
	}
	verdict, err := answer.Parse()
	if verdict.Outcome != store.Unknown {
		verdict.Reason = cmp.Or(verdict.Reason, "the reconciler's answer")
	}
	return verdict, err
}
