package sqltx

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// row is a row of idem_effects. With no status it is only a fence. With a status
// and no headers, its response was blanked or was too large to keep.
type row struct {
	fingerprint sql.NullString
	fence       int64
	status      sql.NullInt64
	headers     sql.NullString
	body        []byte
}

// fingerprintColumn is null for work that was given no fingerprint.
func fingerprintColumn(f store.Fingerprint) sql.NullString {
	return sql.NullString{String: f.String(), Valid: f != store.Fingerprint{}}
}

// newRow keeps a response within the store's own limits.
func newRow(attempt store.Attempt, response store.Response) (row, error) {
	r := row{
		fingerprint: fingerprintColumn(attempt.Fingerprint),
		fence:       attempt.Fence,
		status:      sql.NullInt64{Int64: int64(response.Status), Valid: true},
	}
	header := http.Header{}
	for name, values := range response.Header {
		if !private(name) {
			header[name] = values
		}
	}
	encoded, err := json.Marshal(header)
	if len(response.Body) <= store.MaxResponseBody && len(encoded) <= store.MaxResponseHeader {
		r.headers, r.body = sql.NullString{String: string(encoded), Valid: true}, response.Body
	}
	return r, err
}

// private reports whether a header is for the first caller, or for idem, alone.
func private(name string) bool {
	return strings.EqualFold(name, "Set-Cookie") || strings.EqualFold(name, protocol.HeaderEffect)
}

// values are the arguments of writeSQL.
func (r *row) values(id store.ID) []any {
	return []any{id.String(), r.fingerprint, r.fence, r.status, r.headers, r.body}
}

func (e *Effects[T]) read(ctx context.Context, id store.ID) (r row, err error) {
	err = e.db.queryRow(ctx, readSQL, id.String()).Scan(&r.fingerprint, &r.fence, &r.status, &r.headers, &r.body)
	return r, err
}

func (r *row) answered() bool { return r.status.Valid }

func (r *row) matches(f store.Fingerprint) bool {
	mine := fingerprintColumn(f)
	return !mine.Valid || r.fingerprint.String == "" || strings.EqualFold(r.fingerprint.String, mine.String)
}

// verdict is "executed", with an answered row's response.
func (r *row) verdict() (store.Verdict, error) {
	verdict := store.Verdict{
		Outcome:  store.Executed,
		Response: store.Response{Status: int(r.status.Int64)},
		Discard:  !r.headers.Valid,
		Reason:   "its transaction committed",
	}
	if verdict.Discard {
		return verdict, nil
	}
	var fields map[string]protocol.Values
	if err := json.Unmarshal([]byte(r.headers.String), &fields); err != nil {
		return store.Verdict{}, fmt.Errorf("sqltx: %w: idem_effects.headers must be a JSON object of strings or lists of strings", store.ErrFormat)
	}
	header := http.Header{}
	for name, values := range fields {
		if !private(name) {
			header[http.CanonicalHeaderKey(name)] = values
		}
	}
	verdict.Response.Header, verdict.Response.Body = header, r.body
	return verdict, nil
}
