package config

import (
	"cmp"
	"errors"

	"github.com/idem/idem/server/webhook"
	"github.com/idem/idem/store"
)

// connect makes the caller of a service with the settings' secret and CAs. unsigned says why a
// service off loopback can't do without the secret.
func connect[T any](s *Settings, config webhook.Config, open func(webhook.Config) (T, error), unsigned string) (caller T, err error) {
	secret, secretErr := s.reveal("reconcile-secret", s.ReconcileSecret)
	config.TLS, err = s.serviceTLS()
	if err = cmp.Or(secretErr, err); err != nil {
		return caller, err
	}
	if _, err := open(config); err != nil {
		return caller, err
	}
	if config.Secret = secret; secret == "" && !onLoopback(config.URL) {
		return caller, errors.New(unsigned + ": give --reconcile-secret-file or " + Variable("reconcile-secret") + ", and have it check the signature")
	}
	caller, err = open(config)
	if s.ReconcileSecret.file != "" {
		return caller, s.Blame("reconcile-secret-file", err)
	}
	return caller, s.Blame("reconcile-secret", err)
}

// Webhook returns a reconciler that asks url.
func (s *Settings) Webhook(name, url string) (store.Reconciler, error) {
	return connect(s, webhook.Config{URL: url, Name: name}, webhook.New,
		"a reconciler off loopback needs a secret, or it can't tell idem's questions from a stranger's")
}

func (p *Plan) planEvents() (err error) {
	s := p.Settings
	if s.Events == "" {
		return nil
	}
	p.privateURLs = append(p.privateURLs, s.Events)
	s.Runner.Events, err = connect(s, webhook.Config{URL: s.Events}, webhook.NewSender,
		"a receiver off loopback needs a secret, or it can't tell idem's events from a stranger's")
	return s.Blame("events", err)
}
