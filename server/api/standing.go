package api

import (
	"context"
	"net/http"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// scopeBody names a key whose id its caller may never have learned.
type scopeBody struct {
	Tenant   string `json:"tenant"`
	Endpoint string `json:"endpoint"`
	Key      string `json:"key"`
}

func (x *exchange) status() error {
	query := x.r.URL.Query()
	return x.stand(scopeBody{query.Get("tenant"), query.Get("endpoint"), query.Get("key")}, x.runner.Look)
}

func (x *exchange) cancel() error {
	var body scopeBody
	if err := decode(x, &body); err != nil {
		return err
	}
	return x.stand(body, x.runner.Cancel)
}

func (x *exchange) stand(scope scopeBody, call func(context.Context, store.Request) (store.Result, error)) error {
	tenant, err := x.grant.narrow(scope.Tenant)
	if err == nil {
		err = checkScope(tenant, scope.Endpoint, scope.Key)
	}
	if err != nil {
		return err
	}
	res, err := call(x.r.Context(), store.Request{Tenant: string(tenant), Endpoint: scope.Endpoint, Key: scope.Key})
	if err != nil {
		return protocol.StandingProblem(err)
	}
	return reply(x.w, http.StatusOK, protocol.StandingOf(res))
}
