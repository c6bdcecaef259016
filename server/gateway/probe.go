package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/idem/idem/server/outage"
	"github.com/idem/idem/store"
)

// prober asks whether the upstream is there, with nothing of any caller's. Its Host is
// therefore the upstream's own name.
type prober struct {
	method string
	url    string
	loop   loopMark
	// transport keeps no connection, since one can outlive a listener that is closing.
	transport onceTransport
}

func newProber(target *url.URL, cfg Config, loop loopMark) prober {
	p := prober{method: http.MethodOptions, url: strings.TrimSuffix(target.String(), "/") + "/", loop: loop, transport: newTransport(cfg.TLS)}
	p.transport.base.DisableKeepAlives = true
	if cfg.HealthPath != "" {
		p.method, p.url = http.MethodGet, target.Scheme+"://"+target.Host+cfg.HealthPath
	}
	return p
}

func checkHealthPath(path string) error {
	if _, err := url.ParseRequestURI(path); path != "" && (err != nil || path[0] != '/' || strings.ContainsAny(path, " #")) {
		return fmt.Errorf("%w: HealthPath must be a path on the upstream, such as /healthz", store.ErrInvalid)
	}
	return nil
}

func (p prober) probe(ctx context.Context) error {
	r, err := http.NewRequestWithContext(ctx, p.method, p.url, nil)
	if err != nil {
		return err
	}
	r.Header.Set("User-Agent", "idem-probe")
	p.loop.put(r.Header)
	resp, err := p.transport.RoundTrip(r)
	switch {
	case errors.Is(err, outage.ErrNoConnection):
		return err
	case err != nil:
		return errors.New(describe(ctx, err))
	}
	_ = resp.Body.Close() // only the status counts
	if outage.Suggests(resp.StatusCode) || p.method == http.MethodGet && resp.StatusCode/100 != 2 {
		return fmt.Errorf("the probe was answered with %d", resp.StatusCode)
	}
	return nil
}

// watchedTransport tells a Watch of each failure at the moment that it is seen.
type watchedTransport struct {
	base  http.RoundTripper
	watch *outage.Watch
}

func (t watchedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := t.base.RoundTrip(r)
	switch {
	case err != nil:
		t.failed(r.Context(), err)
	case outage.Suggests(resp.StatusCode):
		t.watch.Failed(nil)
	case resp.StatusCode != http.StatusSwitchingProtocols: // whose body is the connection
		resp.Body = &watchedBody{ReadCloser: resp.Body, ctx: r.Context(), transport: t}
	}
	return resp, err
}

// failed leaves out a request that was cancelled on this side.
func (t watchedTransport) failed(ctx context.Context, err error) {
	if ctx.Err() == nil {
		t.watch.Failed(err)
	}
}

type watchedBody struct {
	io.ReadCloser
	ctx       context.Context
	transport watchedTransport
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && err != io.EOF {
		b.transport.failed(b.ctx, err)
	}
	return n, err
}
