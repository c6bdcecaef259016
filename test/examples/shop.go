package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idem/idem/server"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/lone"
	"github.com/idem/idem/store/sqltx"
)

const schema = `CREATE TABLE IF NOT EXISTS charges (id bigserial PRIMARY KEY, amount bigint NOT NULL)`

// shop is what the chi, gin and queue examples share: idem's store, and a table of
// charges in PostgreSQL.
type shop struct {
	options
	runner  *store.Runner
	effects *sqltx.Effects[sqltx.PgxTx]
}

// withShop opens the shop, runs an example on it, and closes it.
func withShop(example func(context.Context, *shop) error) func(context.Context, options) error {
	return func(ctx context.Context, opts options) error {
		if opts.database == "" {
			return errors.New("set DATABASE_URL or -database to a postgres:// URL")
		}
		pool, err := pgxpool.New(ctx, opts.database)
		if err != nil {
			return err
		}
		defer pool.Close()
		effects := sqltx.NewPgx(pool, sqltx.Config{})
		if _, err := pool.Exec(ctx, schema); err != nil {
			return err
		}
		if err := effects.CreateTable(ctx); err != nil {
			return err
		}

		// Several instances would call cluster.Open instead. A real service sets Create only for
		// its first start, or a missing volume would give it an empty store.
		config := store.Config{Create: true, Reconcilers: []store.Reconciler{effects.Reconciler()}}
		runner, err := lone.Open(ctx, opts.dataDir, config, store.RunnerConfig{LeaseTTL: opts.leaseTTL})
		if err != nil {
			return err
		}
		err = example(ctx, &shop{options: opts, runner: runner, effects: effects})
		return errors.Join(err, runner.Close())
	}
}

// protect wraps a whole router. Inside one, a handler that outlives its request
// would be left with the router's pooled context, which by then is another request's.
func (s *shop) protect(router http.Handler) (http.Handler, error) {
	middleware, err := server.Middleware(s.runner, userOf, server.Config{
		Routes: []server.Route{{Pattern: "POST /v1/charges", Reconciler: sqltx.Name, Validate: validateCharge}},
	})
	if err != nil {
		return nil, err
	}
	return middleware(router), nil
}

// userOf stands in for your authentication. A replay skips the router, so the check
// has to be here or further out.
func userOf(r *http.Request) (string, error) {
	if r.Header.Get("Authorization") != "Bearer sk_test_alice" {
		return "", server.ErrUnknownTenant
	}
	return "alice", nil
}

type chargeRequest struct {
	Amount int64 `json:"amount"`
}

// validateCharge runs before the claim, so a corrected request can reuse its key.
func validateCharge(_ *http.Request, body []byte) error {
	var req chargeRequest
	if json.Unmarshal(body, &req) != nil || req.Amount <= 0 {
		return errors.New("amount must be a positive integer")
	}
	return nil
}

// charge returns work whose row commits together with its response.
func (s *shop) charge(amount int64) sqltx.Work[sqltx.PgxTx] {
	return func(ctx context.Context, tx sqltx.PgxTx) (store.Response, error) {
		var id int64
		err := tx.QueryRow(ctx, `INSERT INTO charges (amount) VALUES ($1) RETURNING id`, amount).Scan(&id)
		time.Sleep(s.delay)
		return store.Response{
			Status: http.StatusCreated,
			Header: http.Header{"Content-Type": {"application/json"}},
			Body:   fmt.Appendf(nil, `{"id":"ch_%d","amount":%d}`, id, amount),
		}, err
	}
}
