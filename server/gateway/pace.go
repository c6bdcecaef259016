package gateway

import (
	"io"
	"net/http"
	"sync"
	"time"
)

// paced cuts off a caller that stalls an unprotected request's body or response. It
// times each read and write and not the whole, so that a stream can last, and the
// upstream can pause, for as long as they like.
type paced struct {
	http.ResponseWriter
	control *http.ResponseController
	timeout time.Duration
	http1   bool

	mu sync.Mutex
	// reading is unset at the body's end, when a read deadline would cancel the request,
	// and at the handler's, which the transport's last read can outlive.
	reading bool
}

// pace returns the writer and request to proxy with. The handler must defer end.
func pace(w http.ResponseWriter, r *http.Request, timeout time.Duration) (*paced, *http.Request) {
	p := &paced{
		ResponseWriter: w, control: http.NewResponseController(w), timeout: timeout,
		http1: r.ProtoMajor == 1, reading: r.ContentLength != 0,
	}
	if p.reading {
		r = r.WithContext(r.Context())
		r.Body = &pacedBody{ReadCloser: r.Body, pace: p}
	}
	return p, r
}

func (p *paced) Unwrap() http.ResponseWriter { return p.ResponseWriter }

// WriteHeader gives up the connection's reuse if the answer comes before the body's
// end. To reuse it, net/http would discard body that the upstream is still reading.
func (p *paced) WriteHeader(status int) {
	p.mu.Lock()
	early := p.reading
	p.mu.Unlock()
	if early && p.http1 && status >= http.StatusOK {
		p.Header().Set("Connection", "close")
	}
	p.ResponseWriter.WriteHeader(status)
}

func (p *paced) Write(data []byte) (int, error) {
	p.limitWrite()
	defer p.liftWrite()
	return p.ResponseWriter.Write(data)
}

// FlushError is what http.ResponseController calls.
func (p *paced) FlushError() error {
	p.limitWrite()
	defer p.liftWrite()
	return p.control.Flush()
}

// end leaves deadlines for what net/http does after the handler.
func (p *paced) end() {
	p.limitWrite()
	p.stopReading()
}

// limitWrite limits reads too, since net/http drains the body before it closes.
func (p *paced) limitWrite() {
	deadline := time.Now().Add(p.timeout)
	_ = p.control.SetWriteDeadline(deadline)
	p.setReadDeadline(deadline)
}

func (p *paced) liftWrite() { _ = p.control.SetWriteDeadline(time.Time{}) }

func (p *paced) setReadDeadline(deadline time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reading {
		_ = p.control.SetReadDeadline(deadline)
	}
}

func (p *paced) stopReading() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reading = false
}

type pacedBody struct {
	io.ReadCloser
	pace *paced
	// err is repeated, since the transport reads once more after the end, when
	// net/http may have closed the body.
	err error
}

func (b *pacedBody) Read(buffer []byte) (int, error) {
	if b.err != nil {
		return 0, b.err
	}
	b.pace.setReadDeadline(time.Now().Add(b.pace.timeout))
	n, err := b.ReadCloser.Read(buffer)
	if err == nil || err == io.EOF {
		b.pace.setReadDeadline(time.Time{})
	}
	if b.err = err; err != nil {
		b.pace.stopReading()
	}
	return n, err
}
