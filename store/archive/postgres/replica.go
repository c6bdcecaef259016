package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/pgpool"
)

var errPartialReplica = errors.New("this logical replica is still copying, or one subscription does not cover progress, receipts and responses")

// wholeSQL is a condition that holds unless the tables are a logical replica's and may be out of
// step. A subscription first copies each table by itself, so progress can vouch for receipts
// that have not arrived. Only the tables that it has marked ready ('r') change together.
func wholeSQL(schema string) string {
	table := func(name string) string { return pgpool.Literal(schema+name) + "::regclass" }
	return fmt.Sprintf(`(SELECT count(*) = 0 OR count(*) = 3 AND bool_and(srsubstate = 'r') AND min(srsubid) = max(srsubid)
		FROM pg_catalog.pg_subscription_rel WHERE srrelid IN (%s, %s, %s))`, table("progress"), table("receipts"), table("responses"))
}

func (e *engine) CheckWhole(ctx context.Context) error {
	var whole bool
	if err := e.Reader.QueryRowContext(ctx, "SELECT "+e.whole).Scan(&whole); err != nil || whole {
		return err
	}
	return errPartialReplica
}

func (e *engine) CheckWritable(ctx context.Context) error {
	var standby, readOnly bool
	err := e.Reader.QueryRowContext(ctx, "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::boolean").Scan(&standby, &readOnly)
	switch {
	case standby:
		return fmt.Errorf("%w: it is a standby: name the primary, or with several hosts add target_session_attrs=read-write to the URL", cold.ErrReadOnly)
	case readOnly:
		return fmt.Errorf("%w: turn default_transaction_read_only off", cold.ErrReadOnly)
	}
	return err
}
