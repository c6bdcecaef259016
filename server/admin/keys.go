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
	"time"
	"unicode/utf8"

	"github.com/idem/idem/store"
)

// maxScopes bounds the answer for a key, such as "1", that many tenants have used.
const maxScopes = 50

// recordView is what every role may see of a record. It has no response.
type recordView struct {
	ID store.ID `json:"id"`
	// State is empty if the key is free, and only its log is left.
	State store.State `json:"state"`
	// Fence is a string, since it can be too large for a JavaScript number.
	Fence       int64             `json:"fence,string"`
	Fingerprint store.Fingerprint `json:"fingerprint"`
	Key         string            `json:"key"`
	Tenant      string            `json:"tenant"`
	Endpoint    string            `json:"endpoint"`
	Status      int               `json:"status"`
	StartedAt   time.Time         `json:"started_at,omitzero"`
	DoubtedAt   time.Time         `json:"doubted_at,omitzero"`
	FinishedAt  time.Time         `json:"finished_at,omitzero"`
	Cause       string            `json:"cause"`
	Reconciler  string            `json:"reconciler"`
	HasResponse bool              `json:"has_response"`
	// ResponseNote says why a response that there once was can't be shown.
	ResponseNote string    `json:"response_note,omitempty"`
	Log          []logView `json:"log,omitempty"`
}

type logView struct {
	Kind   store.LogKind `json:"kind"`
	At     time.Time     `json:"at"`
	By     string        `json:"by"`
	Reason string        `json:"reason"`
	Fence  int64         `json:"fence,string"`
}

func viewOf(r store.Record) recordView {
	v := recordView{
		ID: r.ID, State: r.State, Fence: r.Fence, Fingerprint: r.Fingerprint,
		Key: r.Key, Tenant: r.Tenant, Endpoint: r.Endpoint, Status: r.Status,
		StartedAt: r.StartedAt, DoubtedAt: r.DoubtedAt, FinishedAt: r.FinishedAt,
		Cause: r.Cause, Reconciler: r.Reconciler, HasResponse: r.Response != nil,
	}
	if r.ResponseErr != nil {
		v.ResponseNote = r.ResponseErr.Error()
	}
	return v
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
	views := joinLog(records, log)
	slices.SortStableFunc(views, func(a, b recordView) int { return b.StartedAt.Compare(a.StartedAt) })
	return keyResult{Records: views[:min(len(views), maxScopes)], Total: len(views)}, nil
}

// joinLog puts each entry with its record, or under a view of a free key.
func joinLog(records []store.Record, log []store.LogEntry) []recordView {
	views, index := []recordView{}, map[store.ID]int{}
	for _, record := range records {
		index[record.ID] = len(views)
		views = append(views, viewOf(record))
	}
	for _, entry := range log {
		old := entry.Attempt
		i, ok := index[old.ID]
		if !ok {
			i = len(views)
			index[old.ID] = i
			views = append(views, recordView{ID: old.ID, Key: old.Key, Tenant: old.Tenant, Endpoint: old.Endpoint, StartedAt: old.StartedAt})
		}
		views[i].Log = append(views[i].Log, logView{entry.Kind, entry.At, entry.By, entry.Reason, old.Fence})
	}
	return views
}

type responseView struct {
	Status int         `json:"status"`
	Header http.Header `json:"header"`
	Body   string      `json:"body"`
	// Binary stands for Body if that is not text.
	Binary []byte `json:"body_base64,omitempty"`
}

func (h *Handler) response(ctx context.Context, c call) (responseView, error) {
	id, err := store.ParseID(c.PathValue("id"))
	if err != nil {
		return responseView{}, err
	}
	record, err := c.store.Get(ctx, id)
	if err != nil {
		return responseView{}, err
	}
	if record.Response == nil {
		return responseView{}, refuse(http.StatusNotFound, "This record has no stored response.")
	}
	h.config.Logger.InfoContext(ctx, "a stored response was viewed", "id", id, "by", c.user.Name)
	v := responseView{Status: record.Response.Status, Header: record.Response.Header}
	body := record.Response.Body
	if strings.EqualFold(v.Header.Get("Content-Encoding"), "gzip") {
		body = inflate(body)
	}
	if utf8.Valid(body) {
		v.Body = string(body)
	} else {
		v.Binary = body
	}
	return v, nil
}

// inflate returns its input if that is broken, or too large once decompressed.
func inflate(compressed []byte) []byte {
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return compressed
	}
	plain, err := io.ReadAll(http.MaxBytesReader(nil, reader, store.MaxResponseBody))
	if err != nil {
		return compressed
	}
	return plain
}
