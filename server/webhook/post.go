package webhook

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/idem/idem/store"
)

const (
	defaultTimeout = 10 * time.Second
	// maxIdleConns covers the messages that the store sends at once.
	maxIdleConns = 64
)

// service is the other end of a Config.
type service struct {
	url    string
	signer *standardwebhooks.Webhook // nil without a secret
	client *http.Client
}

// newService names the service by its role in errors, such as "a reconciler".
func newService(cfg Config, role string) (s *service, err error) {
	if u, err := url.Parse(cfg.URL); err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, fmt.Errorf("%w: %s's URL starts with http:// or https:// and has a host", store.ErrInvalid, role)
	}
	s = &service{url: cfg.URL, client: &http.Client{
		Timeout: cmp.Or(cfg.Timeout, defaultTimeout),
		// Following one would turn the message into a GET of some other page.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			TLSClientConfig: cfg.TLS.Clone(), MaxIdleConnsPerHost: maxIdleConns, IdleConnTimeout: time.Second,
		},
	}}
	if cfg.Secret != "" {
		s.signer, err = newSigner(cfg.Secret, role)
	}
	return s, err
}

// newSigner refuses an empty key, with which anyone could sign.
func newSigner(secret, role string) (*standardwebhooks.Webhook, error) {
	key := strings.TrimPrefix(strings.TrimSpace(secret), "whsec_")
	signer, err := standardwebhooks.NewWebhook(key)
	if err != nil || key == "" {
		return nil, fmt.Errorf("%w: %s's secret is base64, as from `openssl rand -base64 32`", store.ErrInvalid, role)
	}
	return signer, nil
}

// post sends a message, which a receiver may drop if it has seen the id before.
func post[T Question | Event](ctx context.Context, s *service, id string, message T) (*http.Response, error) {
	// A path may hold any bytes, and the record's id is what identifies it.
	body, err := json.Marshal(message, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, bytes.NewReader(body))
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set(standardwebhooks.HeaderWebhookID, id)
	if s.signer != nil {
		now := time.Now()
		signature, err := s.signer.Sign(id, now, body)
		if err != nil {
			return nil, err
		}
		req.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
		req.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	}
	resp, err := s.client.Do(req)
	// The wrapper quotes the URL, which may hold a credential.
	return resp, errors.Unwrap(err)
}
