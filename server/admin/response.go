package admin

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/idem/idem/server/internal/coding"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// response returns a record's stored response, or with the parameter "conflict", the late
// answer of the attempt that has that fence.
func (h *Handler) response(ctx context.Context, c call) (protocol.Response, error) {
	id, err := store.ParseID(c.PathValue("id"))
	if err != nil {
		return protocol.Response{}, err
	}
	record, err := answered(ctx, c.store, id, c.URL.Query().Get("conflict"))
	if err != nil {
		return protocol.Response{}, err
	}
	if record.Response == nil {
		return protocol.Response{}, refuse(http.StatusNotFound, "This record has no stored response.")
	}
	h.config.Logger.InfoContext(ctx, "a stored response was viewed", "id", id, "by", c.user.Name)
	shown := *record.Response
	if coding.Of(shown.Header["Content-Encoding"]...) == coding.Gzip {
		shown.Body = inflate(shown.Body)
	}
	return protocol.ResponseOf(shown), nil
}

func answered(ctx context.Context, s *store.Store, id store.ID, conflict string) (store.Record, error) {
	if conflict == "" {
		return s.Get(ctx, id)
	}
	log, err := s.Log(ctx, id)
	for _, e := range log {
		if e.Kind == store.LogConflict && strconv.FormatInt(e.Attempt.Fence, 10) == conflict {
			return e.Attempt, nil
		}
	}
	return store.Record{}, err
}

// inflate returns its input if that is broken, or too large once decompressed. Of an answer
// that a dead letter has cut short, it returns what there is.
func inflate(compressed []byte) []byte {
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return compressed
	}
	plain, err := io.ReadAll(http.MaxBytesReader(nil, reader, store.MaxResponseBody))
	if err != nil && (!errors.Is(err, io.ErrUnexpectedEOF) || len(plain) == 0) {
		return compressed
	}
	return plain
}
