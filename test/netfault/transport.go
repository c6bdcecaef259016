package netfault

import (
	"errors"
	"net/http"
	"sync/atomic"
)

// LoseFirst returns a transport that drops the first response of base on its way back.
func LoseFirst(base http.RoundTripper) http.RoundTripper { return &loseFirst{base: base} }

type loseFirst struct {
	base http.RoundTripper
	lost atomic.Bool
}

func (l *loseFirst) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := l.base.RoundTrip(req)
	if err != nil || l.lost.Swap(true) {
		return resp, err
	}
	resp.Body.Close()
	return nil, errors.New("the response was lost")
}
