// Package webhook is the reconciler that asks a service over HTTP how an attempt
// ended.
package webhook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/idem/idem/server/internal/jsonbody"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// DefaultName is the default of Config.Name.
const DefaultName = "http"

const (
	defaultTimeout = 10 * time.Second
	// maxIdleConns covers the questions that the store asks at once.
	maxIdleConns = 64
)

// Config says whom to ask.
type Config struct {
	// URL gets a POST with a Question, and answers 200 with a protocol.Verdict.
	URL string
	// Secret signs each question as Standard Webhooks does. It is base64, with or
	// without "whsec_" in front. Empty sends questions unsigned.
	Secret string
	// Name is stored in records (default "http"). It must stay the same when the URL
	// moves, or the dead letters that exist are left to an operator.
	Name string
	// Timeout bounds one question (10 s).
	Timeout time.Duration
	// TLS is for a private CA or a client certificate.
	TLS *tls.Config
}

// Question is the body that the service gets.
type Question struct {
	ID        store.ID  `json:"id"`
	Key       string    `json:"key"`
	Tenant    string    `json:"tenant"`
	Endpoint  string    `json:"endpoint"`
	Fence     int64     `json:"fence"`
	StartedAt time.Time `json:"started_at"`
	// Cause says why the attempt is in doubt, and Status is that of the answer that raised
	// the doubt, if there was one.
	Cause  string `json:"cause"`
	Status int    `json:"status,omitzero"`
}

type service struct {
	url    string
	signer *standardwebhooks.Webhook // nil without a secret
	client *http.Client
}

// New returns a reconciler for store.Config.Reconcilers. The store applies the waiting
// rule to its "no effect", unless that answer says that it is fenced. Any answer but a
// 200 with a valid verdict is an error, which leaves the dead letter.
func New(cfg Config) (store.Reconciler, error) {
	if u, err := url.Parse(cfg.URL); err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return store.Reconciler{}, fmt.Errorf("%w: a reconciler's URL starts with http:// or https:// and has a host", store.ErrInvalid)
	}
	s := &service{url: cfg.URL, client: &http.Client{
		Timeout: cmp.Or(cfg.Timeout, defaultTimeout),
		// Following one would turn the question into a GET of some other page.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			TLSClientConfig: cfg.TLS.Clone(), MaxIdleConnsPerHost: maxIdleConns, IdleConnTimeout: time.Second,
		},
	}}
	if cfg.Secret != "" {
		var err error
		if s.signer, err = standardwebhooks.NewWebhook(strings.TrimSpace(cfg.Secret)); err != nil {
			return store.Reconciler{}, fmt.Errorf("%w: a reconciler's secret is base64, as from `openssl rand -base64 32`", store.ErrInvalid)
		}
	}
	return store.Reconciler{Name: cmp.Or(cfg.Name, DefaultName), Ask: s.ask}, nil
}

func (s *service) ask(ctx context.Context, rec store.Record) (store.Verdict, error) {
	req, err := s.request(ctx, Question{
		ID: rec.ID, Key: rec.Key, Tenant: rec.Tenant, Endpoint: rec.Endpoint, Fence: rec.Fence, StartedAt: rec.StartedAt.UTC(),
		Cause: rec.Cause, Status: rec.Status,
	})
	if err != nil {
		return store.Verdict{}, err
	}
	resp, err := s.client.Do(req)
	if err != nil {
		// The wrapper quotes the URL, which may hold a credential.
		return store.Verdict{}, fmt.Errorf("asking the reconciler: %w", errors.Unwrap(err))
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

func (s *service) request(ctx context.Context, q Question) (*http.Request, error) {
	// A path may hold any bytes, and the id is what identifies the record.
	body, err := json.Marshal(q, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if s.signer == nil {
		return req, nil
	}
	// Each question has an id of its own, so that a receiver which drops repeated
	// messages looks again.
	id, now := "msg_"+rand.Text(), time.Now()
	signature, err := s.signer.Sign(id, now, body)
	req.Header.Set(standardwebhooks.HeaderWebhookID, id)
	req.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	req.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return req, err
}
