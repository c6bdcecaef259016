package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/internal/peer"
	"github.com/idem/idem/server/outage"
)

const bufferSize = 32 << 10

type proxy struct {
	reverse     httputil.ReverseProxy
	target      *url.URL
	rewriteHost bool
	trusted     peer.Trusted
	loop        loopMark
	timeout     time.Duration
	log         *slog.Logger
	outageLog   rate.Sometimes
}

func newProxy(target *url.URL, cfg Config, loop loopMark, log *slog.Logger) *proxy {
	p := &proxy{
		target: target, rewriteHost: cfg.RewriteHost, trusted: cfg.TrustedProxies, loop: loop,
		timeout: cmp.Or(cfg.Server.ClientTimeout, server.DefaultClientTimeout),
		log:     log, outageLog: rate.Sometimes{Interval: time.Second},
	}
	p.reverse = httputil.ReverseProxy{
		Rewrite:      p.rewrite,
		Transport:    watchedTransport{newTransport(cfg.TLS), cfg.Server.Outage},
		BufferPool:   &buffers{},
		ErrorHandler: p.fail,
		ErrorLog:     slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	return p
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Outside an http.Server, ReverseProxy passes a broken response off as a whole one.
	if r.Context().Value(http.ServerContextKey) == nil {
		r = r.WithContext(context.WithValue(r.Context(), http.ServerContextKey, &http.Server{}))
	}
	if _, protected := server.AttemptFrom(r); protected {
		ctx, stop := listen(r)
		defer stop()
		r = r.WithContext(ctx)
	} else {
		var caller *paced
		caller, r = pace(w, r, p.timeout)
		defer caller.end()
		w = caller
	}
	p.reverse.ServeHTTP(unsniffed{w}, r)
}

// listen returns the context of a protected request's call. It outlasts the max execution
// only if there is a connection by then, so that no work begins after its deadline.
func listen(r *http.Request) (_ context.Context, stop func()) {
	ctx, cancel := server.Listen(r)
	keep := context.AfterFunc(r.Context(), cancel)
	ctx = context.WithValue(ctx, onConnection{}, func() {
		if keep(); r.Context().Err() != nil {
			cancel()
		}
	})
	return ctx, func() {
		keep()
		cancel()
	}
}

// unsniffed keeps net/http from guessing a media type that the upstream didn't send.
// It acts at each status, since ReverseProxy clears the header after a 1xx.
type unsniffed struct{ http.ResponseWriter }

func (u unsniffed) WriteHeader(status int) {
	if _, set := u.Header()["Content-Type"]; !set {
		u.Header()["Content-Type"] = nil
	}
	u.ResponseWriter.WriteHeader(status)
}

func (u unsniffed) Unwrap() http.ResponseWriter { return u.ResponseWriter }

func (p *proxy) rewrite(pr *httputil.ProxyRequest) {
	pr.SetURL(p.target)
	// ReverseProxy drops what it can't parse, but the fingerprint covered all of it.
	pr.Out.URL.RawQuery = pr.In.URL.RawQuery
	if !p.rewriteHost {
		pr.Out.Host = pr.In.Host
	}
	p.trusted.Forward(pr.In, pr.Out)
	p.loop.put(pr.Out.Header)
	sent := *pr.Out.URL
	sent.Host = cmp.Or(pr.Out.Host, sent.Host)
	server.SentTo(pr.In, sent)
	_, protected := server.AttemptFrom(pr.In)
	if protected && pr.Out.Body != nil {
		// ReverseProxy has wrapped the body. If Transport can see that it is in memory, it sends
		// the header and a small body in one write.
		pr.Out.Body = pr.In.Body
	}

	// Some clients offer h2c on every first request. Their later payments would pass
	// unseen inside the tunnel.
	if upgrade := pr.Out.Header.Get("Upgrade"); upgrade != "" && (protected || !strings.EqualFold(upgrade, "websocket")) {
		pr.Out.Header.Del("Upgrade")
		pr.Out.Header.Del("Connection")
	}
}

// fail answers a request that got no response.
func (p *proxy) fail(w http.ResponseWriter, r *http.Request, err error) {
	attempt, protected := server.AttemptFrom(r)
	if errors.Is(err, outage.ErrNoConnection) {
		if r.Context().Err() == nil {
			p.outageLog.Do(func() { p.log.Warn("cannot reach the upstream", "error", err) })
		}
		server.NotSent(w, r)
		return
	}
	reason := describe(r.Context(), err)
	if protected {
		p.log.Warn("the upstream gave no answer", "id", attempt.ID, "cause", reason)
	} else if r.Context().Err() == nil {
		p.outageLog.Do(func() { p.log.Warn("the upstream gave no answer", "cause", reason) })
	}
	server.BrokeOff(w, r, reason)
}

// describe words a failure for operators. Transport's errors can quote the bytes
// that the upstream sent, so only those of the network are shown.
func describe(ctx context.Context, err error) string {
	if ctx.Err() != nil {
		return "the upstream did not answer before the deadline"
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return "the connection to the upstream broke: " + network.Err.Error()
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return "the upstream closed the connection without an answer"
	}
	return "the upstream gave no valid HTTP response"
}

// buffers pools arrays, since a slice would be allocated each time it is put back.
type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
