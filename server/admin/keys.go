package admin

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// maxScopes bounds the answer for a key, such as "1", that many tenants have used.
const maxScopes = 50

// recordView is what every role may see of a record. It has no response. Its fences are
// strings, since they can be too large for a JavaScript number.
type recordView struct {
	protocol.Record
	Fence       int64     `json:"fence,string"`
	Verdicts    []logView `json:"verdicts,omitempty"`
	HasResponse bool      `json:"has_response"`
}

type logView struct {
	protocol.LogEntry
	Fence int64 `json:"fence,string"`
}

func viewOf(r store.Record) recordView { return viewsOf([]store.Record{r}, nil)[0] }

func viewsOf(records []store.Record, log []store.LogEntry) []recordView {
	views := []recordView{}
	for _, r := range protocol.Join(records, log, nil) {
		v := recordView{Record: r, Fence: r.Fence}
		for _, entry := range r.Verdicts {
			v.Verdicts = append(v.Verdicts, logView{entry, entry.Fence})
		}
		views = append(views, v)
	}
	for i, r := range records {
		if views[i].HasResponse = r.Response != nil; r.ResponseErr != nil {
			views[i].Missing = r.ResponseErr.Error()
		}
	}
	return views
}

type keyResult struct {
	// Records has the newest, up to maxScopes of Total.
	Records []recordView `json:"records"`
	Total   int          `json:"total"`
}

// findKey takes its text as a key, and also as an id if it can be one.
func findKey(ctx context.Context, c call) (keyResult, error) {
	text := c.URL.Query().Get("q")
	if text == "" {
		return keyResult{}, refuse(http.StatusBadRequest, "Enter a key or a record's id.")
	}
	records, err := c.store.Find(ctx, text)
	if err != nil {
		return keyResult{}, err
	}
	log, err := c.store.FindLog(ctx, text)
	if err != nil {
		return keyResult{}, err
	}
	if id, err := store.ParseID(text); err == nil {
		if record, err := c.store.Get(ctx, id); err == nil {
			records = append(records, record)
		} else if !errors.Is(err, store.ErrNotFound) {
			return keyResult{}, err
		}
		entries, err := c.store.Log(ctx, id)
		if err != nil {
			return keyResult{}, err
		}
		log = append(log, entries...)
	}
	views := viewsOf(records, log)
	slices.SortStableFunc(views, func(a, b recordView) int { return b.StartedAt.Compare(a.StartedAt) })
	result := keyResult{Records: views[:min(len(views), maxScopes)], Total: len(views)}
	for i := range result.Records {
		if v := &result.Records[i]; v.State == store.InDoubt.String() {
			waiting, err := c.store.Waiting(ctx, v.ID)
			if err != nil {
				return keyResult{}, err
			}
			v.WaitingFor, v.WaitingUntil = waiting.For, waiting.Until
		}
	}
	return result, nil
}

func (h *Handler) response(ctx context.Context, c call) (protocol.Response, error) {
	id, err := store.ParseID(c.PathValue("id"))
	if err != nil {
		return protocol.Response{}, err
	}
	record, err := c.store.Get(ctx, id)
	if err != nil {
		return protocol.Response{}, err
	}
	if record.Response == nil {
		return protocol.Response{}, refuse(http.StatusNotFound, "This record has no stored response.")
	}
	h.config.Logger.InfoContext(ctx, "a stored response was viewed", "id", id, "by", c.user.Name)
	shown := *record.Response
	if strings.EqualFold(http.Header(shown.Header).Get("Content-Encoding"), "gzip") {
		shown.Body = inflate(shown.Body)
	}
	return protocol.ResponseOf(shown), nil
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
