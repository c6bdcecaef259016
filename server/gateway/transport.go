package gateway

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/idem/idem/server/outage"
	"github.com/idem/idem/store"
)

const (
	// connectTimeout bounds the dial, and again the TLS handshake.
	connectTimeout = 4 * time.Second
	// idleTimeout is shorter than common servers' own, since a request that races
	// their close looks like a crash.
	idleTimeout  = time.Second
	maxIdleConns = 1024
	// maxResponseHeader leaves room above what a record keeps.
	maxResponseHeader = 4 * store.MaxResponseHeader
)

// onConnection is the context key of a function to call once a request has its connection. A
// second httptrace hook would do, but two are joined by reflection.
type onConnection struct{}

// onceTransport sends a request that changes state at most once.
type onceTransport struct{ base *http.Transport }

func newTransport(config *tls.Config) onceTransport {
	// HTTP/2 resends by rules of its own, so it is neither spoken nor offered.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	if config = config.Clone(); config != nil {
		config.NextProtos = nil
	}
	return onceTransport{&http.Transport{
		Protocols:              &protocols,
		DialContext:            (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:        config,
		TLSHandshakeTimeout:    connectTimeout,
		IdleConnTimeout:        idleTimeout,
		MaxIdleConnsPerHost:    maxIdleConns,
		MaxResponseHeaderBytes: maxResponseHeader,
		ExpectContinueTimeout:  time.Second,
		DisableCompression:     true,
	}}
}

// RoundTrip changes r's header, which is the proxy's own copy. Its error wraps
// outage.ErrNoConnection if the upstream got no byte.
func (t onceTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	// Transport resends a bodiless request that has one of these map keys, if a reused
	// connection dies. In lower case they are the same header, and it overlooks them.
	for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values, ok := r.Header[name]; ok {
			delete(r.Header, name)
			r.Header[strings.ToLower(name)] = values
		}
	}

	// The error itself proves nothing: even "connection refused" can follow a delivery.
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
		connected.Store(true)
		if tell, ok := r.Context().Value(onConnection{}).(func()); ok {
			tell()
		}
	}}
	resp, err := t.base.RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), trace)))
	if err != nil && !connected.Load() {
		err = fmt.Errorf("%w: %w", outage.ErrNoConnection, err)
	}
	return resp, err
}
