package postgres

import (
	"context"
	"database/sql"

	"github.com/idem/idem/store/archive/internal/tables"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

// OFFSET 0 keeps the planner from turning the lateral join around, which it would do with
// a plan made while the table was nearly empty. The constant is record.AnyFingerprint.
const lookupSQL = `
	SELECT ` + tables.ProgressColumns + `, ` + tables.RowColumns + `,
		CASE WHEN row_number() OVER () = 1 THEN (SELECT string_agg(encode(n.id, 'hex') || ':' ||
			array_to_string(ARRAY(SELECT encode(id, 'hex') FROM @receipts WHERE id >= n.id ORDER BY id LIMIT 2), ' ') || ':' ||
			array_to_string(ARRAY(SELECT encode(id, 'hex') FROM @receipts WHERE id <= n.id ORDER BY id DESC LIMIT 2), ' '), ',')
		FROM unnest($1::bytea[] || $4::bytea[]) AS n(id)) END
	FROM @progress p LEFT JOIN (
		SELECT * FROM @receipts WHERE id = ANY($1::bytea[])
		UNION ALL
		SELECT r.* FROM unnest($2::bytea[], $3::bytea[], $4::bytea[], $5::bytea[], $6::bytea[]) AS t(first, last, id, fingerprint, endpoint_sum),
		LATERAL (
			SELECT * FROM @receipts r WHERE r.id BETWEEN t.first AND t.last
			AND (r.id = t.id OR t.fingerprint IN (r.fingerprint, decode(repeat('ff', 32), 'hex'))
				AND coalesce({r.endpoint_sum} = t.endpoint_sum, true)) OFFSET 0
		) r
	) r ON true WHERE p.one = 1`

func (e *engine) Lookup(ctx context.Context, schema tables.Schema, ids []record.ID, twins []cold.Twins) (*sql.Rows, error) {
	exact := make([][]byte, len(ids))
	for i := range ids {
		exact[i] = ids[i][:]
	}
	var firsts, lasts, owns, fingerprints, endpoints [][]byte
	for i := range twins {
		t := &twins[i]
		first, last := tables.IDRange(t.ID.KeyPrefix())
		firsts, lasts, owns = append(firsts, first), append(lasts, last), append(owns, t.ID[:])
		fingerprints, endpoints = append(fingerprints, t.Fingerprint[:]), append(endpoints, t.EndpointSum[:])
	}
	return e.Reader.QueryContext(ctx, e.SQL(schema.Fit(lookupSQL))+" AND "+e.whole, exact, firsts, lasts, owns, fingerprints, endpoints)
}
