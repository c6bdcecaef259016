package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// certificateRefresh is how soon a renewed certificate is picked up.
const certificateRefresh = 10 * time.Second

// tlsSettings are those of GroupTLS.
type tlsSettings struct {
	TLSCert, TLSKey, TLSClientCA              string
	AdminPlaintext                            bool
	UpstreamCACert, UpstreamCert, UpstreamKey string
	ServiceCACert                             string
}

func (s *tlsSettings) declareTLS(add declarer) {
	add("tls-cert", Text(&s.TLSCert, kindFile), "serve HTTPS on every listener, with this certificate; a renewed file is picked up")
	add("tls-key", Text(&s.TLSKey, kindFile), "that certificate's key")
	add("tls-client-ca", Text(&s.TLSClientCA, kindFile), "callers of the gateway and the key API need a certificate from this CA")
	add("admin-plaintext", boolean(&s.AdminPlaintext), "keep the admin port on plain HTTP despite --tls-cert")
	add("upstream-cacert", Text(&s.UpstreamCACert, kindFile), "the upstream's CA, in place of the system's")
	add("upstream-cert", Text(&s.UpstreamCert, kindFile), "a client certificate for the upstream")
	add("upstream-key", Text(&s.UpstreamKey, kindFile), "that certificate's key")
	add("service-cacert", Text(&s.ServiceCACert, kindFile), "the CAs of reconcilers, the receiver of events, auth services and the key server, in place of the system's")
}

// keyPair is a certificate that can be renewed in place.
type keyPair struct {
	certFile, keyFile string
	log               *slog.Logger
	refresh           rate.Sometimes
	loaded            atomic.Pointer[tls.Certificate]
}

func (s *Settings) keyPair(prefix, certFile, keyFile string, log *slog.Logger) (*keyPair, error) {
	if err := cmp.Or(s.needs(prefix+"-key", prefix+"-cert"), s.needs(prefix+"-cert", prefix+"-key")); err != nil || certFile == "" {
		return nil, err
	}
	p := &keyPair{certFile: certFile, keyFile: keyFile, log: log, refresh: rate.Sometimes{Interval: certificateRefresh}}
	return p, s.Blame(prefix+"-cert", p.load())
}

func (p *keyPair) load() error {
	cert, err := tls.LoadX509KeyPair(p.certFile, p.keyFile)
	if err == nil {
		p.loaded.Store(&cert)
	}
	return err
}

// current keeps the last good certificate while the two files are being replaced.
func (p *keyPair) current() *tls.Certificate {
	p.refresh.Do(func() {
		if err := p.load(); err != nil {
			p.log.Warn("cannot reload a certificate; keeping the one in use", "file", p.certFile, "error", err)
		}
	})
	return p.loaded.Load()
}

// pool returns nil, which means the system's roots, if there is no file.
func (s *Settings) pool(name, path string) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	data, err := os.ReadFile(path)
	pool := x509.NewCertPool()
	if err == nil && !pool.AppendCertsFromPEM(data) {
		err = errors.New("the file has no PEM certificate")
	}
	return pool, s.Blame(name, err)
}

// listenerTLS returns nil for a listener that serves plain HTTP. The admin port asks
// for no client certificate, since probes have none.
func (s *Settings) listenerTLS(log *slog.Logger) (public, admin *tls.Config, err error) {
	if err := s.needs("tls-cert", "tls-client-ca"); err != nil {
		return nil, nil, err
	}
	pair, err := s.keyPair("tls", s.TLSCert, s.TLSKey, log)
	if pair == nil || err != nil {
		return nil, nil, err
	}
	public = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return pair.current(), nil }}
	if !s.AdminPlaintext {
		admin = public.Clone()
	}
	if public.ClientCAs, err = s.pool("tls-client-ca", s.TLSClientCA); public.ClientCAs != nil {
		public.ClientAuth = tls.RequireAndVerifyClientCert
	}
	return public, admin, err
}

func (s *Settings) upstreamTLS(log *slog.Logger) (*tls.Config, error) {
	roots, rootsErr := s.pool("upstream-cacert", s.UpstreamCACert)
	pair, err := s.keyPair("upstream", s.UpstreamCert, s.UpstreamKey, log)
	if err = cmp.Or(rootsErr, err); err != nil || roots == nil && pair == nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: roots}
	if pair != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair.current(), nil }
	}
	return config, nil
}

func (s *Settings) serviceTLS() (*tls.Config, error) {
	roots, err := s.pool("service-cacert", s.ServiceCACert)
	return &tls.Config{RootCAs: roots}, err
}
