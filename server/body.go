package server

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/idem/idem/server/internal/coding"
	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/store/protocol"
)

// Buffers grow as bytes arrive, so that a Content-Length alone holds little memory.
const (
	firstBuffer  = 4 << 10
	bufferGrowth = 4
)

// payload is the body of a protected request.
type payload struct {
	loaded bool
	err    error
	raw    []byte // as sent; after an error, what had come
	plain  []byte // decompressed
	broken error  // why the caller's body could not be read
	// encoded tells that plain is still in a coding that could not be undone.
	encoded bool
}

// load reads and decompresses the body the first time that it is called.
func (x *exchange) load() error {
	if !x.body.loaded {
		x.body.loaded = true
		if x.body.err = x.receive(); x.body.err == nil {
			x.body.err = x.decompress()
		}
	}
	return x.body.err
}

func (x *exchange) receive() (err error) {
	r := x.r
	if r.Body == nil || r.Body == http.NoBody {
		return nil
	}
	if r.ContentLength > x.config.MaxBody {
		return x.bodyTooLarge()
	}
	// An observed request must not fail for being slow, and a server's own shorter
	// timeout stands. A writer with no deadlines leaves slow callers to its server.
	srv, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	timed := x.match.Level != identity.Observe && (srv == nil || srv.ReadTimeout <= 0 || srv.ReadTimeout > x.config.ClientTimeout)
	control := http.NewResponseController(x.w)
	if timed {
		_ = control.SetReadDeadline(time.Now().Add(x.config.ClientTimeout))
	}

	x.body.raw, err = x.readAll(r.Body, r.ContentLength)
	_, refused := errors.AsType[*protocol.Problem](err)
	if !refused {
		x.body.broken = err
	}
	outerLimit, overOuterLimit := errors.AsType[*http.MaxBytesError](err)
	switch {
	case err == nil && timed:
		_ = control.SetReadDeadline(time.Time{})
	case err == nil || refused:
	case overOuterLimit:
		err = protocol.Problemf(protocol.TooLarge, "The body may have %d bytes. Send a smaller one.", outerLimit.Limit)
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = protocol.NewProblem(protocol.RequestTimeout, "")
	default:
		err = protocol.NewProblem(protocol.MalformedPayload, "The body was cut off. Send the whole request again, with the same key.")
	}
	return err
}

func (x *exchange) decompress() error {
	x.body.plain = x.body.raw
	name := coding.Of(x.r.Header["Content-Encoding"]...)
	if x.body.encoded = name != "" && len(x.body.raw) > 0; !x.body.encoded || name != coding.Gzip {
		return nil
	}
	reader, err := gzip.NewReader(bytes.NewReader(x.body.raw))
	if err != nil {
		return nil // it counts by its bytes
	}
	plain, err := x.readAll(reader, -1)
	if _, refused := errors.AsType[*protocol.Problem](err); refused {
		return err
	}
	if err == nil {
		x.body.plain, x.body.encoded = plain, false
	}
	return nil
}

// readAll is io.ReadAll within MaxBody and the budget. expected is only a hint.
func (x *exchange) readAll(source io.Reader, expected int64) ([]byte, error) {
	var data []byte
	for {
		if len(data) == cap(data) {
			// One spare byte lets a read report the end, or go over the limit.
			size := min(int64(max(firstBuffer, bufferGrowth*len(data))), x.config.MaxBody+1)
			if expected > 0 && expected >= int64(len(data)) {
				size = min(size, expected+1)
			}
			if !x.account.take(int(size) - cap(data)) {
				return data, protocol.NewProblem(protocol.Overloaded, "")
			}
			data = append(make([]byte, 0, size), data...)
		}
		n, err := source.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		switch {
		case int64(len(data)) > x.config.MaxBody:
			return data, x.bodyTooLarge()
		case err == io.EOF:
			return data, nil
		case err != nil:
			return data, err
		}
	}
}

func (x *exchange) bodyTooLarge() error {
	return protocol.Problemf(protocol.TooLarge, "The body may have %d bytes, as sent and once decompressed. Send a smaller one.", x.config.MaxBody)
}

// forHook returns the request with a body that a hook can read without taking it
// from the handler. Nothing is received until it does, so a caller with no
// credentials holds no memory.
func (x *exchange) forHook() *http.Request {
	r := *x.r
	r.Body = &lazyBody{exchange: x}
	return &r
}

type lazyBody struct {
	exchange *exchange
	reader   *bytes.Reader
}

func (b *lazyBody) Read(p []byte) (int, error) {
	if err := b.exchange.load(); err != nil {
		return 0, err
	}
	if b.reader == nil {
		b.reader = bytes.NewReader(b.exchange.body.raw)
	}
	return b.reader.Read(p)
}

func (*lazyBody) Close() error { return nil }

// rewound returns the request with what was read of its body put back.
func (x *exchange) rewound() *http.Request {
	if len(x.body.raw) == 0 && x.body.broken == nil {
		return x.r
	}
	var rest io.Reader = x.r.Body
	if x.body.broken != nil {
		// net/http reports a cut-off body only once, and then a clean end.
		rest = brokenReader{x.body.broken}
	}
	r := *x.r
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(x.body.raw), rest), x.r.Body}
	return &r
}

type brokenReader struct{ err error }

func (b brokenReader) Read([]byte) (int, error) { return 0, b.err }

// drainTimeout is how long the rest of a refused body may delay the refusal.
const drainTimeout = time.Second

// drain discards what is left of a refused body. A client that sends everything
// before it reads would otherwise see a reset connection, and not the refusal.
func (x *exchange) drain() {
	unread := x.r.ContentLength != 0 && (!x.body.loaded || x.body.err != nil)
	unsent := len(x.body.raw) == 0 && x.r.Header.Get("Expect") != ""
	if unread && !unsent && x.body.broken == nil && http.NewResponseController(x.w).SetReadDeadline(time.Now().Add(drainTimeout)) == nil {
		x.body.raw, x.body.plain = nil, nil
		x.account.adjust(-int(x.account.held.Load()))
		_, _ = io.Copy(io.Discard, x.r.Body) // what is left after that closes the connection
	}
}
