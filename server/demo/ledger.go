// Package demo is a small payments API on a double-entry ledger.
//
// Left alone, the ledger cannot tell a retry: each request that reaches it
// unprotected is one more charge. It shows how to write an upstream with sqltx.
// It has no authentication, so keep it off any network that others can reach.
package demo

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqlconn"
	"github.com/idem/idem/store/sqltx"
)

// Amounts are integers in the currency's minor unit.
const schema = `
CREATE TABLE IF NOT EXISTS charges (
    id          text   PRIMARY KEY,
    amount      bigint NOT NULL CHECK (amount > 0),
    currency    text   NOT NULL,
    customer    text   NOT NULL,
    description text   NOT NULL,
    created     bigint NOT NULL
);
CREATE INDEX IF NOT EXISTS charges_by_customer ON charges (customer);
CREATE TABLE IF NOT EXISTS entries (
    charge  text   NOT NULL REFERENCES charges,
    account text   NOT NULL,
    debit   bigint NOT NULL,
    credit  bigint NOT NULL,
    PRIMARY KEY (charge, account),
    CHECK (debit > 0 AND credit = 0 OR credit > 0 AND debit = 0)
);`

// Ledger is the API, as an http.Handler:
//
//	POST /v1/charges       amount, currency, and optionally customer and description, as JSON or a form
//	GET  /v1/charges/{id}  a Charge
//	GET  /v1/ledger        a Summary; with ?customer=, of that customer's charges
//	GET  /healthz          200 while the database answers
type Ledger struct {
	db      *sql.DB
	dialect sqltx.Dialect
	effects *sqltx.Effects[sqltx.Tx]
	log     *slog.Logger
	mux     *http.ServeMux
}

// Charge is one payment.
type Charge struct {
	ID          string `json:"id"`
	Amount      int64  `json:"amount"`
	Currency    string `json:"currency"`
	Customer    string `json:"customer"`
	Description string `json:"description"`
	Created     int64  `json:"created"` // in seconds since 1970
}

// Summary is the ledger's trial balance.
type Summary struct {
	Charges int `json:"charges"`
	// Balanced tells that debits equal credits in every currency.
	Balanced bool    `json:"balanced"`
	Totals   []Total `json:"totals"`
}

// Total sums the entries in one currency.
type Total struct {
	Currency string `json:"currency"`
	Debits   int64  `json:"debits"`
	Credits  int64  `json:"credits"`
}

// OpenLedger opens the ledger at a postgres:// URL or in a SQLite file, and
// creates whatever is missing. logger may be nil.
func OpenLedger(ctx context.Context, target string, logger *slog.Logger) (*Ledger, error) {
	dialect := sqltx.DialectOf(target)
	if dialect == sqltx.SQLite {
		if err := sqlconn.CreateSQLite(ctx, target); err != nil {
			return nil, fmt.Errorf("open the ledger: %w", err)
		}
	}
	db, err := sqlconn.Open(target)
	if err != nil {
		return nil, fmt.Errorf("open the ledger: %w", err)
	}
	ledger, err := NewLedger(ctx, db, dialect, logger)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return ledger, nil
}

// NewLedger is OpenLedger on an open database, which Close closes.
func NewLedger(ctx context.Context, db *sql.DB, dialect sqltx.Dialect, logger *slog.Logger) (*Ledger, error) {
	if logger == nil {
		logger = slog.Default()
	}
	l := (&Ledger{db: db, dialect: dialect, log: logger}).Named(sqltx.Name)
	statements := schema
	if dialect == sqltx.Postgres {
		// Statements sent together are one transaction, and IF NOT EXISTS races with itself.
		statements = "SELECT pg_advisory_xact_lock(hashtext('charges'));" + schema
	}
	_, err := db.ExecContext(ctx, statements)
	if err == nil {
		err = l.effects.CreateTable(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("create the ledger's tables: %w", err)
	}
	return l, nil
}

// Named returns the same ledger under another sqltx.Config.Name than the default.
func (l *Ledger) Named(name string) *Ledger {
	named := *l
	named.effects = sqltx.New(l.db, l.dialect, sqltx.Config{Name: name, AllowUnprotected: true, Logger: l.log})
	named.route()
	return &named
}

// Reconciler settles the dead letters of the routes that name it.
func (l *Ledger) Reconciler() store.Reconciler { return l.effects.Reconciler() }

// Close closes the database.
func (l *Ledger) Close() error { return l.db.Close() }

// book records a charge: the customer owes the amount, and sales have earned it.
func book(ctx context.Context, tx sqltx.Tx, c Charge) (Charge, error) {
	c.ID, c.Created = "ch_"+rand.Text(), time.Now().Unix()
	_, err := tx.ExecContext(ctx, "INSERT INTO charges (id, amount, currency, customer, description, created) VALUES ($1, $2, $3, $4, $5, $6)",
		c.ID, c.Amount, c.Currency, c.Customer, c.Description, c.Created)
	if err != nil {
		return c, err
	}
	// One statement with one amount cannot leave the books unbalanced.
	_, err = tx.ExecContext(ctx, "INSERT INTO entries (charge, account, debit, credit) VALUES ($1, $2, $3, 0), ($1, 'sales', 0, $3)",
		c.ID, "receivable:"+c.Customer, c.Amount)
	return c, err
}

func (l *Ledger) charge(ctx context.Context, id string) (c Charge, err error) {
	err = l.db.QueryRowContext(ctx, "SELECT id, amount, currency, customer, description, created FROM charges WHERE id = $1", id).
		Scan(&c.ID, &c.Amount, &c.Currency, &c.Customer, &c.Description, &c.Created)
	return c, err
}

// Summary sums one customer's charges, or with "" everyone's, in one snapshot.
func (l *Ledger) Summary(ctx context.Context, customer string) (Summary, error) {
	filter := "$1 = ''"
	if customer != "" {
		filter = "c.customer = $1"
	}
	rows, err := l.db.QueryContext(ctx, `
		SELECT c.currency, count(DISTINCT c.id), coalesce(sum(e.debit), 0), coalesce(sum(e.credit), 0)
		FROM charges c LEFT JOIN entries e ON e.charge = c.id WHERE `+filter+` GROUP BY c.currency ORDER BY c.currency`, customer)
	if err != nil {
		return Summary{}, err
	}
	defer rows.Close()
	summary := Summary{Balanced: true, Totals: []Total{}}
	for rows.Next() {
		var total Total
		var charges int
		if err := rows.Scan(&total.Currency, &charges, &total.Debits, &total.Credits); err != nil {
			return Summary{}, err
		}
		summary.Charges += charges
		summary.Balanced = summary.Balanced && total.Debits == total.Credits
		summary.Totals = append(summary.Totals, total)
	}
	return summary, rows.Err()
}
