package main

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/go-chi/chi/v5"
)

func serveChi(ctx context.Context, s *shop) error {
	router := chi.NewRouter()
	router.Post("/v1/charges", func(w http.ResponseWriter, r *http.Request) {
		var req chargeRequest
		if err := json.NewDecoder(r.Body).Decode(&req); err != nil {
			http.Error(w, "the body must be JSON", http.StatusBadRequest)
			return
		}
		s.effects.Serve(w, r, s.charge(req.Amount))
	})
	handler, err := s.protect(router)
	if err != nil {
		return err
	}
	return serve(ctx, s.listen, handler)
}
