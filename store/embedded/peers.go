package embedded

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/idem/idem/store/record"
)

// Peer is one member of a cluster, as the others reach it.
type Peer struct {
	Name string `json:"name"`
	// URL is https://HOST:PORT, or http://HOST:PORT for insecure peers.
	URL string `json:"url"`
}

// A name is also part of the certificate's file name.
var peerName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)

// ParsePeers reads NAME=URL pairs, separated by commas or white space.
func ParsePeers(list string) ([]Peer, error) {
	var peers []Peer
	for _, pair := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		name, address, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("%w: peer %q is not NAME=URL, such as us=https://10.0.0.1:2380", ErrConfig, pair)
		}
		peer, err := Peer{name, address}.canonical()
		if err != nil {
			return nil, err
		}
		peers = append(peers, peer)
	}
	return peers, nil
}

// canonical gives each address one spelling: etcd derives ids from the URLs' text.
func (p Peer) canonical() (Peer, error) {
	if !peerName.MatchString(p.Name) {
		return p, fmt.Errorf("%w: peer name %q: use 1 to 63 letters, digits, '_', '.' or '-'", ErrConfig, p.Name)
	}
	p.URL = strings.TrimSuffix(strings.ToLower(p.URL), "/")
	u, err := url.Parse(p.URL)
	if err == nil && u.Hostname() != "" && (p.URL == "http://"+u.Host || p.URL == "https://"+u.Host) {
		if port, err := strconv.ParseUint(u.Port(), 10, 16); err == nil && port != 0 {
			return p, nil
		}
	}
	return p, fmt.Errorf("%w: the URL of peer %s must be https://HOST:PORT (or http:// for insecure peers)", ErrConfig, p.Name)
}

// url is for a canonical peer, whose URL has nothing but a scheme and a host.
func (p Peer) url() *url.URL {
	scheme, host, _ := strings.Cut(p.URL, "://")
	return &url.URL{Scheme: scheme, Host: host}
}

// canonicalPeers returns a checked copy, sorted by name.
func canonicalPeers(peers []Peer, insecure bool) ([]Peer, error) {
	var checked []Peer
	for _, p := range peers {
		p, err := p.canonical()
		switch {
		case err != nil:
			return nil, err
		case insecure && p.url().Scheme != "http":
			return nil, fmt.Errorf("%w: peer %s has an https:// URL: %w", ErrConfig, p.Name, record.MatchPeerScheme)
		case !insecure && p.url().Scheme != "https":
			return nil, fmt.Errorf("%w: peer %s has an http:// URL: %w", ErrConfig, p.Name, record.MatchPeerScheme)
		case slices.ContainsFunc(checked, func(q Peer) bool { return q.Name == p.Name || q.URL == p.URL }):
			return nil, fmt.Errorf("%w: peer %s=%s repeats the name or URL of another", ErrConfig, p.Name, p.URL)
		}
		checked = append(checked, p)
	}
	slices.SortFunc(checked, func(a, b Peer) int { return strings.Compare(a.Name, b.Name) })
	return checked, nil
}

func formatPeers(peers []Peer) string {
	pairs := make([]string, len(peers))
	for i, p := range peers {
		pairs[i] = p.Name + "=" + p.URL
	}
	return strings.Join(pairs, ",")
}
