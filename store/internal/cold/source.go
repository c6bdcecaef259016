package cold

import (
	"context"
	"slices"
	"time"

	"github.com/idem/idem/store/internal/batch"
	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// source is one database that answers look-ups.
type source struct {
	archive  Archive
	settings func() *state.Settings
	lookups  batch.Batcher[question, lookedUp]
}

// question is what one request looks for.
type question struct {
	ids   []record.ID
	twins []Twins
}

func newQuestion(id record.ID, need state.Need) (q question) {
	if need.Spans == nil {
		q.ids = []record.ID{id}
	}
	for _, span := range need.Spans {
		if span.Twins {
			q.twins = append(q.twins, Twins{span.ID, span.Fingerprint, [codec.EndpointSumLen]byte(codec.EndpointSum(span.Endpoint))})
		} else {
			q.ids = append(q.ids, span.ID)
		}
	}
	return q
}

func (q question) matches(row *Row) bool {
	return slices.Contains(q.ids, row.ID) || slices.ContainsFunc(q.twins, func(t Twins) bool { return t.Matches(row) })
}

// lookedUp is one question's share of a snapshot.
type lookedUp struct {
	rows    []*Row
	through state.Position
}

func newSource(archive Archive, settings func() *state.Settings) *source {
	if archive == nil {
		return nil
	}
	s := &source{archive: archive, settings: settings}
	s.lookups.Send = s.lookUp
	return s
}

// snapshot reads from the database, and fails unless it is this store's.
func (s *source) snapshot(ctx context.Context, ids []record.ID, timeout time.Duration, twins ...Twins) (Progress, []Row, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	p, rows, err := s.archive.Lookup(ctx, ids, twins...)
	if err == nil {
		err = s.settings().CheckArchive(p.Identity, p.Store)
	}
	return p, rows, Failure(err)
}

func (s *source) lookUp(ctx context.Context, questions []question) ([]lookedUp, error) {
	var all question
	for _, q := range questions {
		all.ids, all.twins = append(all.ids, q.ids...), append(all.twins, q.twins...)
	}
	p, rows, err := s.snapshot(ctx, all.ids, lookupTimeout, all.twins...)
	if err != nil {
		return nil, err
	}
	out := make([]lookedUp, len(questions))
	for i, q := range questions {
		out[i].through = p.Through()
		for j := range rows {
			if q.matches(&rows[j]) {
				out[i].rows = append(out[i].rows, &rows[j])
			}
		}
	}
	return out, nil
}
