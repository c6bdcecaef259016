package dial

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/idem/idem/store/record"
)

const defaultPort = "2379"

// ErrConfig marks a Config that can't be right, whatever the cluster says.
var ErrConfig = errors.New("invalid etcd settings")

// Config says how to reach a cluster.
type Config struct {
	// Endpoints are the members' client URLs, in any order. A bare HOST:PORT is
	// https if CACert or Cert is set, and http if not.
	Endpoints []string
	// CACert is a PEM file of the CAs that sign the members' certificates. The
	// default is the system's.
	CACert string
	// Cert and Key are the PEM files of a client certificate. They are read again
	// for each connection, so they can be renewed in place.
	Cert, Key string
	// User and Password are those of an etcd user. With a client certificate and no
	// User, the user is the certificate's common name.
	User, Password string
	// Logger hears of each move to another member. The default is slog.Default().
	Logger *slog.Logger
}

// Validate returns what Dial would refuse before it connects. It reads only the PEM files.
func (c Config) Validate() error {
	_, _, err := c.parse()
	return err
}

func (c Config) parse() ([]*url.URL, *tls.Config, error) {
	urls, err := c.endpoints()
	if err != nil {
		return nil, nil, err
	}
	if (c.User == "") != (c.Password == "") {
		return nil, nil, fmt.Errorf("%w: an etcd user and a password go together", ErrConfig)
	}
	config, err := c.tls()
	return urls, config, err
}

// endpoints returns distinct URLs of one scheme, each with a port and nothing more.
func (c Config) endpoints() ([]*url.URL, error) {
	bare := "http://"
	if c.CACert != "" || c.Cert != "" {
		bare = "https://"
	}
	var urls []*url.URL
	for i, text := range c.Endpoints {
		if text = strings.TrimSuffix(strings.TrimSpace(text), "/"); text == "" {
			continue
		}
		if !strings.Contains(text, "://") {
			text = bare + text
		}
		u, err := url.Parse(text)
		switch {
		case strings.Contains(text, "@"):
			return nil, fmt.Errorf("%w: endpoint %d holds a credential: give the user and password apart from the URL", ErrConfig, i+1)
		case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.Path+u.RawQuery+u.Fragment != "":
			return nil, fmt.Errorf("%w: endpoint %q is not https://HOST:PORT or http://HOST:PORT", ErrConfig, text)
		case u.Scheme == "http" && bare == "https://":
			return nil, fmt.Errorf("%w: endpoint %q would ignore the TLS files: use https://", ErrConfig, text)
		case len(urls) > 0 && u.Scheme != urls[0].Scheme:
			return nil, fmt.Errorf("%w: the endpoints mix http and https", ErrConfig)
		}
		u.Host = net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), defaultPort))
		if !slices.ContainsFunc(urls, func(v *url.URL) bool { return v.Host == u.Host }) {
			urls = append(urls, u)
		}
	}
	if len(urls) == 0 {
		return nil, fmt.Errorf("%w: no endpoint was given", ErrConfig)
	}
	return urls, nil
}

func (c Config) tls() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CACert != "" {
		pem, err := os.ReadFile(c.CACert)
		if err != nil {
			return nil, fmt.Errorf("%w: the CA file: %w", ErrConfig, err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%w: the CA file %q holds no PEM certificate", ErrConfig, c.CACert)
		}
	}
	if (c.Cert == "") != (c.Key == "") {
		return nil, fmt.Errorf("%w: a client certificate and its key go together: %w", ErrConfig, record.PassEtcdKeyPair)
	}
	if c.Cert == "" {
		return config, nil
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(c.Cert, c.Key)
		return &pair, err
	}
	if _, err := config.GetClientCertificate(nil); err != nil {
		return nil, fmt.Errorf("%w: the client certificate %q: %w", ErrConfig, c.Cert, err)
	}
	return config, nil
}
