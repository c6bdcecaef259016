package server

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// serveSelf answers a caller who asks where its key stands, or gives it up. It goes by the
// request that the caller describes, so the key gets the very ids that this request would.
func (m *middleware) serveSelf(w http.ResponseWriter, r *http.Request) {
	x := &exchange{middleware: m, w: w, r: r, body: payload{loaded: true}}
	method, call := http.MethodGet, m.runner.Look
	if r.URL.Path == protocol.CancelPath {
		method, call = http.MethodPost, m.runner.Cancel
	}
	if r.Method != method {
		w.Header().Set("Allow", method)
		x.refuse(protocol.NewProblem(protocol.MethodNotAllowed, ""))
		return
	}
	result, err := x.stand(call)
	if _, isRefusal := errors.AsType[*Refusal](err); isRefusal {
		x.refuse(err)
		return
	} else if err != nil {
		x.refuse(protocol.StandingProblem(err))
		return
	}
	body, _ := json.Marshal(protocol.StandingOf(result)) // A string, an id and a number can't fail.
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	x.send(http.StatusOK, append(body, '\n'))
}

// stand makes call, which is Runner.Look or Cancel, for the request that the caller describes.
func (x *exchange) stand(call func(context.Context, store.Request) (store.Result, error)) (store.Result, error) {
	request, err := x.describedRequest()
	if err != nil {
		return store.Result{}, err
	}
	return x.underScopings(request, func(request store.Request) (store.Result, error) {
		if !request.NoStart {
			return call(x.r.Context(), request)
		}
		// One of its ids can't be told, so nothing shows that the key is free.
		result, err := x.runner.Look(x.r.Context(), request)
		if err == nil && result.State == 0 {
			err = store.ErrNotStarted
		}
		return result, err
	})
}

// describedRequest makes x the exchange of the request that its caller describes.
func (x *exchange) describedRequest() (store.Request, error) {
	method, path, _ := strings.Cut(strings.TrimSpace(x.r.URL.Query().Get("endpoint")), " ")
	path = strings.TrimSpace(path)
	target, err := url.ParseRequestURI(path)
	// No request's target has a space or a fragment. Such a path would get an id that no
	// payment has, and its key would pass for free.
	if err != nil || !strings.HasPrefix(path, "/") || strings.ContainsAny(path, " #") || len(path) > identity.MaxPath {
		return store.Request{}, protocol.NewProblem(protocol.InvalidRequest,
			"Give only the method and path of the request, escaped as a parameter's value, as in ?endpoint=POST+/v1/charges. Send its scope headers as headers.")
	}
	described := *x.r
	described.Method, described.URL, described.RequestURI = strings.ToUpper(method), target, target.RequestURI()
	described.Body, described.ContentLength = http.NoBody, 0
	x.r, x.match = &described, x.scheme.Match(&described)
	if x.match.Level < identity.Optional || !*x.routeOf(x.match).SelfService {
		return store.Request{}, protocol.NewProblem(protocol.NotFound, "That endpoint has no self-service, so this says nothing about the key. Ask the service about it.")
	}
	key, err := x.match.AskedKey(x.r)
	if err != nil {
		return store.Request{}, err
	}
	x.route, x.evaluation = x.routeOf(x.match), x.scopings.Evaluate(scopedRequest{x}, x.match).WithKey(key)
	id, err := x.identify(key)
	return x.route.request(id), err
}
