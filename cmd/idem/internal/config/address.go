package config

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
)

// lookupTimeout keeps a silent name server from holding up the start.
const lookupTimeout = 2 * time.Second

var loopback = netip.MustParseAddr("127.0.0.1")

// checkUpstreamIsOther refuses an upstream that is this process. The gateway would meet
// its own claim there, and store its own refusal as the payment's answer.
func (p *Plan) checkUpstreamIsOther() error {
	s := p.Settings
	upstream, err := url.Parse(s.Upstream)
	if err != nil || s.Upstream == "" {
		return err
	}
	peer := s.PeerListen
	for _, member := range p.Store.Member.Peers {
		if own, err := url.Parse(member.URL); err == nil && member.Name == s.Name {
			peer = cmp.Or(peer, own.Host)
		}
	}
	for _, listener := range [][2]string{{"listen", s.Listen}, {"admin-listen", s.AdminListen}, {"api-listen", s.APIListen}, {"peer-listen", peer}} {
		if reaches(upstream, listener[1]) {
			return s.Blame("upstream", fmt.Errorf("that is idem's own --%s, %s: give the address of the API to protect, or move that listener", listener[0], listener[1]))
		}
	}
	return nil
}

// reaches reports whether a URL names a listener of this host.
func reaches(target *url.URL, listener string) bool {
	host, port, err := net.SplitHostPort(listener)
	if err != nil || portNumber(port) == 0 || portNumber(port) != portNumber(cmp.Or(target.Port(), target.Scheme)) {
		return false
	}
	everywhere := host == ""
	if addr, err := netip.ParseAddr(host); err == nil {
		everywhere = addr.IsUnspecified()
	}
	return slices.ContainsFunc(addresses(target.Hostname()), func(addr netip.Addr) bool {
		if everywhere {
			return isLocal(addr)
		}
		return slices.Contains(addresses(host), addr)
	})
}

// portNumber reads a number, or a scheme for its default port. A mistake gives 0.
func portNumber(text string) int {
	port, _ := net.LookupPort("tcp", text)
	return port
}

// addresses returns what a host stands for, with each alias of localhost as 127.0.0.1.
// A name that does not resolve has none: the upstream may simply not exist yet.
func addresses(host string) []netip.Addr {
	if isLocalhost(host) {
		return []netip.Addr{loopback}
	}
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	found, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i, addr := range found {
		if found[i] = addr.Unmap().WithZone(""); found[i].IsUnspecified() || found[i] == netip.IPv6Loopback() {
			found[i] = loopback
		}
	}
	return found
}

func isLocal(addr netip.Addr) bool {
	own, _ := net.InterfaceAddrs() // without them, only loopback is known to be local
	return addr.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(addr.AsSlice())
	})
}

func isLocalhost(host string) bool {
	return strings.EqualFold(strings.TrimSuffix(host, "."), "localhost")
}

// onLoopback goes by a URL's spelling, since what any other name resolves to can change.
func onLoopback(rawURL string) bool {
	target, err := url.Parse(rawURL)
	return err == nil && (isLocalhost(target.Hostname()) || net.ParseIP(target.Hostname()).IsLoopback())
}
