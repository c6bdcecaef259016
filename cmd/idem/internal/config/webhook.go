package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/webhook"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqltx"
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

func (p *Plan) addWebhook(name, url string) (string, error) {
	reconciler, err := p.Settings.Webhook(name, url)
	p.Store.Config.Reconcilers, p.privateURLs = append(p.Store.Config.Reconcilers, reconciler), append(p.privateURLs, url)
	return name, err
}

func (p *Plan) mainReconciler() (name string, err error) {
	s := p.Settings
	switch word := strings.ToLower(s.Reconcile); {
	case word == "", word == server.NoReconciler:
		return "", nil
	case word == sqltx.Name, word == server.Rerun, hasLedger(s.Ledgers, s.Reconcile):
		return "", s.Blame("reconcile", fmt.Errorf("only a route can ask for %s, since it is safe only for an upstream that was written for it", s.Reconcile))
	default:
		name, err = p.addWebhook(webhook.DefaultName, s.Reconcile)
		return name, s.Blame("reconcile", err)
	}
}

func (p *Plan) routeReconciler(r *route) (string, error) {
	switch name := strings.ToLower(r.reconcile); {
	case name == "", name == server.NoReconciler, name == server.Rerun:
		return name, nil
	case hasLedger(p.Store.Ledgers, r.reconcile):
		return r.reconcile, nil
	case name == sqltx.Name:
		return name, r.require(hasLedger(p.Store.Ledgers, name), "reconcile", "sqltx needs the ledger's database: give --sqltx DATABASE, with no name before it")
	case !strings.Contains(name, "://"):
		return "", errors.New("use an http(s) URL, sqltx, the NAME of a --sqltx NAME=DATABASE, rerun or none")
	}
	// Records store the reconciler's name. It is derived from the route's pattern and not
	// from the URL, so that the URL can change, or differ between regions.
	sum := sha256.Sum256([]byte(strings.Join(strings.Fields(r.Pattern), " ")))
	return p.addWebhook(fmt.Sprintf("%s-%x", webhook.DefaultName, sum[:6]), r.reconcile)
}
