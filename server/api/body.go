package api

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/internal/coding"
	"github.com/idem/idem/server/internal/jsonbody"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// decode reads a call's body. An unknown member is an error, since a misspelt one
// would otherwise give a default, or store an empty response for good.
func decode[T any](x *exchange, into *T) error {
	if coding.Of(x.r.Header.Get("Content-Encoding")) != "" {
		return protocol.NewProblem(protocol.MalformedPayload, "The key API takes no compressed body. Send it with no Content-Encoding.")
	}
	_ = http.NewResponseController(x.w).SetReadDeadline(time.Now().Add(server.DefaultClientTimeout))
	body := &metered{source: http.MaxBytesReader(x.w, x.r.Body, x.cfg.MaxBody), cfg: &x.cfg}
	defer body.release()
	data, err := io.ReadAll(body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return protocol.Problemf(protocol.TooLarge, "A body may have %d bytes. Send a smaller one.", x.cfg.MaxBody)
	}
	if errors.Is(err, store.ErrOverloaded) {
		return err
	}
	if err != nil {
		return protocol.NewProblem(protocol.MalformedPayload, "The body broke off or came too slowly. Send it again.")
	}
	// net/http would end a waiting claim's context when the deadline passed.
	_ = http.NewResponseController(x.w).SetReadDeadline(time.Time{})
	if err := jsonbody.Decode(data, into, json.RejectUnknownMembers(true)); err != nil {
		return protocol.Problemf(protocol.MalformedPayload, "The body cannot be read: %v. Correct it and send it again.", err)
	}
	return nil
}

// metered charges the bytes that it reads to Config.MaxBuffered.
type metered struct {
	source io.Reader
	cfg    *Config
	held   int64
}

func (m *metered) Read(p []byte) (int, error) {
	n, err := m.source.Read(p)
	if m.cfg.State.buffered.Add(int64(n)) > m.cfg.MaxBuffered {
		m.cfg.State.buffered.Add(-int64(n))
		return 0, store.ErrOverloaded
	}
	m.held += int64(n)
	return n, err
}

func (m *metered) release() { m.cfg.State.buffered.Add(-m.held) }
