package embedded

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/tlsutil"
	"go.etcd.io/etcd/client/pkg/v3/transport"
)

const (
	caName       = "ca"
	caLifetime   = 20 * 365 * 24 * time.Hour
	certLifetime = 5 * 365 * 24 * time.Hour
	// certBackdate allows for a member whose clock is behind.
	certBackdate = 24 * time.Hour
)

// PeerTLS names the PEM files of a member's mutual TLS. Every certificate that the
// CA has signed is trusted as a member, so the CA must serve this cluster alone.
type PeerTLS struct {
	CA   string `json:"ca"`
	Cert string `json:"cert"`
	Key  string `json:"key"`
}

// CertsIn names the files that CreateCerts writes in dir for a member.
func CertsIn(dir, member string) PeerTLS {
	return PeerTLS{
		CA:   filepath.Join(dir, caName+".pem"),
		Cert: filepath.Join(dir, member+".pem"),
		Key:  filepath.Join(dir, member+"-key.pem"),
	}
}

func (t PeerTLS) info() transport.TLSInfo {
	if t == (PeerTLS{}) {
		return transport.TLSInfo{}
	}
	return transport.TLSInfo{
		TrustedCAFile: t.CA, CertFile: t.Cert, KeyFile: t.Key, ClientCertAuth: true,
		// etcd would check that a peer connects from an address that its certificate names.
		// NAT between regions changes that address, so only the CA's signature is checked.
		SkipClientSANVerify: true,
	}
}

// verify checks the PEM files before etcd starts. Otherwise a wrong certificate would show
// only as failed handshakes in the other members' logs. A gateway has no host.
func (t PeerTLS) verify(host string) error {
	pair, err := tls.LoadX509KeyPair(t.Cert, t.Key)
	if err != nil {
		return fmt.Errorf("%w: peer certificate %q: %w", ErrConfig, t.Cert, err)
	}
	roots, err := tlsutil.NewCertPool([]string{t.CA})
	if err != nil {
		return fmt.Errorf("%w: peer CA %q: %w", ErrConfig, t.CA, err)
	}
	chain, err := tlsutil.NewCertPool([]string{t.Cert})
	if err != nil {
		return fmt.Errorf("%w: peer certificate %q: %w", ErrConfig, t.Cert, err)
	}
	for _, use := range certUses(host) {
		options := x509.VerifyOptions{DNSName: host, Roots: roots, Intermediates: chain, KeyUsages: []x509.ExtKeyUsage{use}}
		if _, err := pair.Leaf.Verify(options); err != nil {
			return fmt.Errorf("%w: peer certificate %q does not serve %s under the CA %q: %w", ErrConfig, t.Cert, cmp.Or(host, "a gateway"), t.CA, err)
		}
	}
	return nil
}

// CreateCerts gives each peer a certificate and key in dir, signed by dir's CA,
// which it creates if there is none. It never replaces a file: it keeps a certificate
// that still fits its peer, and fails on one that doesn't. It returns the files that it wrote.
//
// Each of the named gateways gets a client's certificate, with which no member starts.
func CreateCerts(dir string, peers []Peer, gateways ...string) ([]string, error) {
	peers, err := canonicalPeers(peers, false)
	if err != nil {
		return nil, err
	}
	holders, err := certHolders(peers, gateways)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	var written []string
	caFiles := CertsIn(dir, caName)
	if absent(caFiles.Cert) && absent(caFiles.Key) {
		if len(peers) == 0 {
			return nil, fmt.Errorf("%w: %q has no CA, and the members would not trust a new one: use the directory in which theirs were made", ErrConfig, dir)
		}
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "idem cluster CA"}, KeyUsage: x509.KeyUsageCertSign,
			IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		}
		if err := issue(caFiles, template, caLifetime, nil); err != nil {
			return nil, err
		}
		written = append(written, caFiles.Cert, caFiles.Key)
	}
	for _, h := range holders {
		files := CertsIn(dir, h.name)
		if !absent(files.Cert) || !absent(files.Key) {
			if err := files.verify(h.host); err != nil {
				return written, fmt.Errorf("%w; delete it and its key to get new ones", err)
			}
			continue
		}
		ca, err := tls.LoadX509KeyPair(caFiles.Cert, caFiles.Key)
		if err != nil {
			return written, fmt.Errorf("signing needs the CA and its key in %q: %w", dir, err)
		}
		if err := issue(files, h.template(), certLifetime, &ca); err != nil {
			return written, err
		}
		written = append(written, files.Cert, files.Key)
	}
	return written, nil
}

func absent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// certHolder is a member, or with no host, a gateway.
type certHolder struct{ name, host string }

func certHolders(peers []Peer, gateways []string) (holders []certHolder, err error) {
	for _, p := range peers {
		holders = append(holders, certHolder{p.Name, p.url().Hostname()})
	}
	for _, name := range gateways {
		if !peerName.MatchString(name) || slices.ContainsFunc(holders, func(h certHolder) bool { return strings.EqualFold(h.name, name) }) {
			return nil, fmt.Errorf("%w: gateway %q needs a name of its own, of 1 to 63 letters, digits, '_', '.' or '-'", ErrConfig, name)
		}
		holders = append(holders, certHolder{name: name})
	}
	if len(holders) == 0 {
		return nil, fmt.Errorf("%w: no peers were given", ErrConfig)
	}
	for _, h := range holders {
		if name := strings.ToLower(h.name); name == caName || strings.HasSuffix(name, "-key") {
			return nil, fmt.Errorf("%w: the files of one named %q would clash with others: choose another name", ErrConfig, h.name)
		}
	}
	return holders, nil
}

func certUses(host string) []x509.ExtKeyUsage {
	if host == "" {
		return []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	}
	return []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
}

func (h certHolder) template() *x509.Certificate {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: h.name}, KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: certUses(h.host)}
	if ip := net.ParseIP(h.host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else if h.host != "" {
		template.DNSNames = []string{h.host}
	}
	return template
}

// issue writes a new key and its certificate, which signs itself if ca is nil.
func issue(files PeerTLS, template *x509.Certificate, lifetime time.Duration, ca *tls.Certificate) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-certBackdate), time.Now().Add(lifetime)
	certDER, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	if err != nil {
		return err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	if err := replaceFile(files.Key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600); err != nil {
		return err
	}
	return replaceFile(files.Cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o644)
}
