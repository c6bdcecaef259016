package sqlite

import (
	"context"
	"database/sql"

	"github.com/idem/idem/store/archive/internal/tables"
	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/record"
)

const (
	// indexedBytes is how much of an id receipts_by_id has.
	indexedBytes = 12
	// A probe is the first and the last index entry to read, an id, a fingerprint and the
	// sum of an endpoint.
	probeBytes = 2*indexedBytes + len(record.ID{}) + len(record.Fingerprint{}) + codec.EndpointSumLen
)

// lookupSQL takes its probes as one blob, so that one prepared statement serves any
// number of them. Its numbers are the offsets and lengths in a probe, and its constant is
// record.AnyFingerprint.
const lookupSQL = `
	WITH RECURSIVE probes(at) AS (SELECT 1 UNION ALL SELECT at + 92 FROM probes WHERE at + 92 < length(?1))
	SELECT ` + tables.ProgressColumns + `, ` + tables.RowColumns + `,
		CASE WHEN at = 1 THEN (SELECT group_concat(hex(substr(?1, n.at + 24, 32)) || ':' ||
			coalesce((SELECT group_concat(hex(entry), ' ') FROM (SELECT substr(id, 1, 12) AS entry FROM receipts INDEXED BY receipts_by_id
				WHERE substr(id, 1, 12) >= substr(?1, n.at + 24, 12) ORDER BY substr(id, 1, 12) LIMIT 2)), '') || ':' ||
			coalesce((SELECT group_concat(hex(entry), ' ') FROM (SELECT substr(id, 1, 12) AS entry FROM receipts INDEXED BY receipts_by_id
				WHERE substr(id, 1, 12) <= substr(?1, n.at + 24, 12) ORDER BY substr(id, 1, 12) DESC LIMIT 2)), ''))
		FROM probes n WHERE n.at < length(?1)) END
	FROM probes
	LEFT JOIN receipts r INDEXED BY receipts_by_id
		ON substr(r.id, 1, 12) BETWEEN substr(?1, at, 12) AND substr(?1, at + 12, 12)
		AND (r.id = substr(?1, at + 24, 32)
			OR substr(?1, at, 12) != substr(?1, at + 12, 12)
			AND substr(?1, at + 56, 32) IN (r.fingerprint, x'ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff')
			AND coalesce({r.endpoint_sum} = substr(?1, at + 88, 4), true))
	CROSS JOIN progress p
	WHERE p.one = 1 AND (at = 1 OR r.seq IS NOT NULL)`

func (e *engine) Lookup(ctx context.Context, schema tables.Schema, ids []record.ID, twins []cold.Twins) (*sql.Rows, error) {
	prepared := &e.firstLookup
	if schema.Current() {
		prepared = &e.currentLookup
	}
	if prepared.Load() == nil {
		// Asking only after a failed open is too late: another process may have made the file since.
		if e.missing() {
			return nil, errNoFile
		}
		stmt, err := e.Reader.PrepareContext(ctx, e.SQL(schema.Fit(lookupSQL)))
		if err != nil {
			return nil, err
		}
		if !prepared.CompareAndSwap(nil, stmt) {
			stmt.Close()
		}
	}
	probes := make([]byte, 0, (len(ids)+len(twins))*probeBytes)
	add := func(first, last []byte, t cold.Twins) {
		probes = append(append(probes, first[:indexedBytes]...), last[:indexedBytes]...)
		probes = append(append(append(probes, t.ID[:]...), t.Fingerprint[:]...), t.EndpointSum[:]...)
	}
	for _, id := range ids {
		add(id[:], id[:], cold.Twins{ID: id})
	}
	for _, t := range twins {
		first, last := tables.IDRange(t.ID.KeyPrefix())
		add(first, last, t)
	}
	return prepared.Load().QueryContext(ctx, probes)
}
