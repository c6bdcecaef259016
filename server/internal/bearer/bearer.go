// Package bearer reads token files, and matches requests against them in constant time.
package bearer

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// Table maps bearer tokens to what they grant. It keeps only their digests.
type Table[T any] struct {
	entries []entry[T]
}

type entry[T any] struct {
	digest [sha256.Size]byte
	grant  T
}

// Parse reads lines that each start with a token; grant makes sense of it and the
// other fields. A BOM, CRLF, blank lines and lines that start with # are allowed. An
// error names the line and never the token.
func Parse[T any](text string, grant func(token string, fields []string) (T, error)) (*Table[T], error) {
	table := &Table[T]{}
	lineOf := map[string]int{}
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		token := fields[0]
		if strings.ContainsFunc(token, func(r rune) bool { return r < '!' || r > '~' }) {
			return nil, fmt.Errorf("line %d: the token is not printable ASCII; is the file saved as UTF-8?", i+1)
		}
		if first, ok := lineOf[token]; ok {
			return nil, fmt.Errorf("line %d: the token is already on line %d", i+1, first)
		}
		lineOf[token] = i + 1
		granted, err := grant(token, fields[1:])
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		table.entries = append(table.entries, entry[T]{sha256.Sum256([]byte(token)), granted})
	}
	if len(table.entries) == 0 {
		return nil, errors.New("it has no token")
	}
	return table, nil
}

// Lookup returns what token grants. It compares digests, and all of them, so that
// its time tells nothing of a token's length, content or place.
func (t *Table[T]) Lookup(token string) (grant T, ok bool) {
	digest := sha256.Sum256([]byte(token))
	found := -1
	for i := range t.entries {
		found = subtle.ConstantTimeSelect(subtle.ConstantTimeCompare(digest[:], t.entries[i].digest[:]), i, found)
	}
	if found < 0 {
		return grant, false
	}
	return t.entries[found].grant, true
}

// Token returns the request's bearer token, or "".
func Token(r *http.Request) string {
	values := r.Header["Authorization"]
	if len(values) != 1 {
		return ""
	}
	scheme, token, _ := strings.Cut(values[0], " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}
