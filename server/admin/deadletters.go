package admin

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

const pageSize = 50

// letterPage is a record.LetterPage.
type letterPage struct {
	store.DeadLetters
	Letters  []recordView `json:"letters"`
	Selected *int         `json:"selected"`
	Next     string       `json:"next"`
	Searched float64      `json:"searched"`
}

func deadLetters(ctx context.Context, c call) (letterPage, error) {
	q, err := letterQuery(c.URL.Query())
	if err != nil {
		return letterPage{}, err
	}
	page, err := c.store.PageLetters(ctx, q)
	return letterPage{page.DeadLetters, viewsOf(page.Letters, nil), page.Selected, page.Next, page.Searched}, err
}

func letterQuery(params url.Values) (q record.LetterQuery, err error) {
	q.Cause, q.From = params.Get("cause"), params.Get("from")
	q.Tenant, q.Endpoint, q.Limit = params.Get("tenant"), params.Get("endpoint"), pageSize
	if params.Has("limit") {
		if q.Limit, err = strconv.Atoi(params.Get("limit")); err != nil || q.Limit > pageSize {
			return q, refuse(http.StatusBadRequest, "A page has up to "+strconv.Itoa(pageSize)+" dead letters.")
		}
	}
	for name, into := range map[string]*time.Time{"since": &q.Since, "until": &q.Until} {
		if text := params.Get(name); text != "" {
			if *into, err = time.Parse("2006-01-02T15:04", text); err != nil {
				return q, refuse(http.StatusBadRequest, "Write a time in UTC, as 2026-03-01T14:30.")
			}
		}
	}
	if text := params.Get("label"); text != "" {
		q.Label, err = record.ParseLabel(text)
	}
	return q, err
}
