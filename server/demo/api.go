package demo

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/idem/idem/server"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/sqltx"
)

const chargePattern = "POST /v1/charges"

// ChargeRoute protects the charges of a ledger with the default name, and settles them
// with its Reconciler.
func ChargeRoute() server.Route {
	return server.Route{Pattern: chargePattern, Reconciler: sqltx.Name}
}

func (l *Ledger) route() {
	l.mux = http.NewServeMux()
	l.mux.HandleFunc(chargePattern, l.createCharge)
	l.mux.HandleFunc("GET /v1/charges/{id}", func(w http.ResponseWriter, r *http.Request) {
		serveRead(l, w, func() (Charge, error) {
			if !namePattern.MatchString(r.PathValue("id")) {
				return Charge{}, sql.ErrNoRows
			}
			return l.charge(r.Context(), r.PathValue("id"))
		})
	})
	l.mux.HandleFunc("GET /v1/ledger", func(w http.ResponseWriter, r *http.Request) {
		customer := r.URL.Query().Get("customer")
		if customer != "" && !namePattern.MatchString(customer) {
			protocol.NewProblem(protocol.InvalidRequest, customerRule).Write(w)
			return
		}
		serveRead(l, w, func() (Summary, error) { return l.Summary(r.Context(), customer) })
	})
	l.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		serveRead(l, w, func() (string, error) { return "ok", l.effects.Check(r.Context()) })
	})
}

func (l *Ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) { l.mux.ServeHTTP(w, r) }

func (l *Ledger) createCharge(w http.ResponseWriter, r *http.Request) {
	order, refusal := readOrder(w, r)
	if refusal != nil {
		// Nothing happened, so the corrected request may use the same key.
		w.Header().Set(server.HeaderEffect, protocol.Effect(store.NoEffect))
		refusal.Write(w)
		return
	}
	l.effects.Serve(w, r, func(ctx context.Context, tx sqltx.Tx) (store.Response, error) {
		charge, err := book(ctx, tx, order)
		if err != nil {
			return store.Response{}, err
		}
		body, err := json.Marshal(charge)
		return store.Response{
			Status: http.StatusCreated,
			Header: http.Header{"Content-Type": {"application/json"}, "Location": {"/v1/charges/" + charge.ID}},
			Body:   append(body, '\n'),
		}, err
	})
}

func serveRead[T any](l *Ledger, w http.ResponseWriter, read func() (T, error)) {
	switch value, err := read(); {
	case errors.Is(err, sql.ErrNoRows):
		protocol.NewProblem(protocol.NotFound, "No charge has this id.").Write(w)
	case err != nil:
		l.log.Error("cannot read the ledger", "error", err)
		protocol.NewProblem(protocol.StoreUnavailable, "The ledger's database is unavailable. Try again.").Write(w)
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // fails only if the caller has gone
	}
}
