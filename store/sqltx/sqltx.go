// Package sqltx settles unknown outcomes with a row in your own database.
//
// etcd cannot commit together with your ledger, so after a crash idem does not
// know whether a payment was booked. With sqltx, the work's transaction also
// writes its response to the table idem_effects. The reconciler then either finds
// that response, or writes the row itself, which stops the old attempt from ever
// committing. Both answers are final at once.
//
// Use it only for work whose effects all lie inside that transaction. A rollback does
// not undo a call to a provider, even one that the provider deduplicates: the key would
// be freed with no trace, though money moved. Give such work a reconciler that asks the
// provider, or a rerun route.
//
// Put Effects.Reconciler in store.Config.Reconcilers, and name it on the route.
// Then call Effects.Serve from a handler, whether that is behind the middleware or
// behind the gateway, or use Effects.Do in place of Runner.Do.
package sqltx

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/idem/idem/store"
)

// Name is the default of Config.Name.
const Name = "sqltx"

// blankStep bounds the rows that one transaction of Blank locks.
const blankStep = 1000

// ErrFenced means that the attempt lost its key and was rolled back. A later
// attempt may have run, so the caller must retry with the same key.
var ErrFenced = fmt.Errorf("%w: this attempt was fenced out", store.ErrInDoubt)

// Dialect is a kind of database.
type Dialect string

// The supported databases.
const (
	Postgres Dialect = "postgres"
	SQLite   Dialect = "sqlite"
)

// DialectOf tells a PostgreSQL URL from the path of a SQLite file.
func DialectOf(target string) Dialect {
	if strings.HasPrefix(target, "postgres://") || strings.HasPrefix(target, "postgresql://") {
		return Postgres
	}
	return SQLite
}

// Config tunes Effects. The zero value is ready to use.
type Config struct {
	// Name is the name of this database's reconciler, which routes give and records
	// store. Each database of a store needs its own, the same in every process. The
	// default is Name.
	Name string
	// Isolation is that of the work's transaction. The default is the database's.
	// The guarantee holds at every level.
	Isolation sql.IsolationLevel
	// AllowUnprotected lets Serve run a request that idem did not protect, in a
	// plain transaction, as routes in the optional and observe modes need. By default
	// it is refused, so that a handler mounted without idem cannot charge twice.
	AllowUnprotected bool
	// Logger gets the errors that Serve hides from callers. The default is
	// slog.Default().
	Logger *slog.Logger
}

// Effects is the table idem_effects in one database, whose transactions have type
// T. A table serves one store, since the fences of two stores do not compare.
type Effects[T any] struct {
	db      database[T]
	dialect Dialect
	config  Config
	// turn queues this process's SQLite writers, which would otherwise poll for the
	// lock and starve each other. It is nil on PostgreSQL.
	turn chan struct{}
	// answered has ids whose rows this Effects has just committed.
	answered recentIDs
	// aliases has the other Effects that are known to reach the same table.
	aliases sync.Map
}

func newEffects[T any](db database[T], dialect Dialect, config Config) *Effects[T] {
	config.Name, config.Logger = cmp.Or(config.Name, Name), cmp.Or(config.Logger, slog.Default())
	e := &Effects[T]{db: db, dialect: dialect, config: config}
	if dialect == SQLite {
		e.turn = make(chan struct{}, 1)
	}
	return e
}

// errCommit marks the only failure after which a transaction may have committed.
var errCommit = errors.New("commit")

// transact commits if change returns nil. An error or a panic rolls back.
func (e *Effects[T]) transact(ctx context.Context, level sql.IsolationLevel, change func(transaction[T]) error) error {
	if e.turn != nil {
		select {
		case e.turn <- struct{}{}:
			defer func() { <-e.turn }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	tx, err := e.db.begin(ctx, level)
	if err != nil {
		return err
	}
	defer tx.rollback(ctx)
	err = change(tx)
	if broken := tx.intact(); err == nil {
		err = broken
	} else if errors.Is(broken, ErrTxEnded) && !errors.Is(err, broken) {
		err = errors.Join(broken, err)
	}
	if err != nil {
		return err
	}
	if err := tx.commit(ctx); err != nil {
		return fmt.Errorf("%w: %w", errCommit, err)
	}
	return nil
}

// own runs one of this package's own statements in a durable transaction with a
// lock timeout, and returns how many rows it changed.
func (e *Effects[T]) own(ctx context.Context, statement string, args ...any) (changed int64, err error) {
	level := sql.LevelDefault
	if e.dialect == Postgres {
		level = sql.LevelReadCommitted
	}
	err = e.transact(ctx, level, func(tx transaction[T]) (err error) {
		if e.dialect == Postgres {
			if _, err := tx.exec(ctx, postgresGuardSQL); err != nil {
				return err
			}
		}
		changed, err = tx.exec(ctx, statement, args...)
		return err
	})
	return changed, err
}

// CreateTable creates idem_effects unless it exists. Several processes may call it
// at once. If you keep migrations, put Schema in one instead.
func (e *Effects[T]) CreateTable(ctx context.Context) error {
	if e.Check(ctx) == nil {
		return nil
	}
	return e.transact(ctx, sql.LevelDefault, func(tx transaction[T]) error {
		statements := Schema(e.dialect)
		if e.dialect == Postgres {
			statements = postgresSchemaLockSQL + statements
		}
		_, err := tx.exec(ctx, statements)
		return err
	})
}

// Check reports whether the database answers and has the table.
func (e *Effects[T]) Check(ctx context.Context) error {
	if _, err := e.read(ctx, store.ID{}); err != nil && !errors.Is(err, sql.ErrNoRows) {
		return fmt.Errorf("sqltx: read the table idem_effects: %w", err)
	}
	return nil
}

// Blank drops the headers and bodies of responses older than age, in short
// transactions, and returns how many. Each row stays, with its status, so its key
// still cannot run again. Choose an age of at least the store's retention.
func (e *Effects[T]) Blank(ctx context.Context, age time.Duration) (int, error) {
	if age <= 0 {
		return 0, fmt.Errorf("sqltx: %w: the age is %v and must be positive", store.ErrInvalid, age)
	}
	for total := 0; ; {
		changed, err := e.own(ctx, blankSQL(e.dialect), age.Seconds(), blankStep)
		if err != nil {
			return total, fmt.Errorf("sqltx: blank old responses: %w", err)
		}
		if total += int(changed); changed < blankStep {
			return total, nil
		}
	}
}
