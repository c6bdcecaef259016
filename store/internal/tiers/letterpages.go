package tiers

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// Bounds of a page among many dead letters.
const (
	maxLooked = 4096
	// A label that more records have had than this is no quicker to find by its index.
	maxIndexed = 200
)

// pageMark is where a page starts. Earlier pages had the dead letters that are older than
// started and id, and those whose id is below from. Having both keeps a pageMark right when
// the number of dead letters, and with it their order, changes between two pages.
type pageMark struct {
	started  int64
	id, from record.ID
}

func (b pageMark) String() string { return fmt.Sprintf("%d.%s.%s", b.started, b.id, b.from) }

func parsePageMark(text string) (pageMark, error) {
	if text == "" {
		return pageMark{started: math.MinInt64}, nil
	}
	var b pageMark
	var id, from []byte
	if _, err := fmt.Sscanf(text, "%d.%x.%x", &b.started, &id, &from); err != nil || len(id) != len(b.id) || len(from) != len(b.from) {
		return b, fmt.Errorf("%w: that is no page of the dead letters", record.ErrInvalid)
	}
	b.id, b.from = record.ID(id), record.ID(from)
	return b, nil
}

func (b pageMark) compare(r *record.Record) int {
	return cmp.Or(cmp.Compare(b.started, r.StartedAt.UnixMicro()), bytes.Compare(b.id[:], r.ID[:]))
}

func (b pageMark) passed(r *record.Record) bool {
	return b.compare(r) > 0 || bytes.Compare(b.from[:], r.ID[:]) > 0
}

// pager fills one page.
type pager struct {
	Reader
	query record.LetterQuery
	at    pageMark
	page  record.LetterPage
}

// PageLetters is store.Store.PageLetters.
func (r Reader) PageLetters(ctx context.Context, q record.LetterQuery) (record.LetterPage, error) {
	at, err := parsePageMark(q.From)
	if err == nil && q.Limit < 1 {
		err = fmt.Errorf("%w: a page of dead letters needs a limit", record.ErrInvalid)
	}
	if err != nil {
		return record.LetterPage{}, err
	}
	p := &pager{Reader: r, query: q, at: at}
	if p.page.DeadLetters, err = r.DeadLetters(ctx, q.Cause); err != nil {
		return record.LetterPage{}, err
	}
	if err := p.fill(ctx); err != nil {
		return record.LetterPage{}, state.Unavailable(err)
	}
	return p.page, nil
}

func (p *pager) fill(ctx context.Context) error {
	selected, whole, err := p.readAll(ctx)
	if err != nil {
		return err
	}
	if whole {
		p.page.Selected = new(len(selected))
		p.takeByAge(selected)
		return nil
	}
	if p.counted() && p.query.Filter == (record.Filter{Limit: p.query.Limit}) {
		p.page.Selected = new(p.page.Matching)
	}
	// The census may lack some that started at the same time as its last, so those go by id.
	if oldest := p.page.Oldest; len(oldest) > 0 && p.at.from == (record.ID{}) {
		end := oldest[len(oldest)-1].StartedAt.UnixMicro()
		p.takeByAge(slices.DeleteFunc(slices.Clone(oldest), func(r record.Record) bool { return r.StartedAt.UnixMicro() >= end || !p.selects(&r) }))
		if p.page.Next != "" {
			return nil
		}
		if end > p.at.started {
			p.at = pageMark{started: end}
		}
	}
	return p.takeByID(ctx)
}

// readAll returns all that the query selects, and reports false if that would not be cheap.
func (p *pager) readAll(ctx context.Context) (selected []record.Record, whole bool, err error) {
	keep := func(r *record.Record) {
		if p.selects(r) {
			selected = append(selected, *r)
		}
	}
	switch {
	case p.counted() && p.page.Matching <= len(p.page.Oldest):
		for i := range p.page.Oldest {
			keep(&p.page.Oldest[i])
		}
	case p.page.CountedAt.IsZero():
		for open, err := range p.Hot.Scans.Open(ctx, nil) {
			if err != nil {
				return nil, false, err
			}
			keep(&open.Record)
		}
	case p.query.Label.Name != "" && p.Cold.Keeps():
		ids, more, err := p.firstLabelled(ctx, p.query.Label, maxIndexed)
		if err != nil || more {
			return nil, false, err
		}
		found, err := p.readLetters(ctx, ids)
		if err != nil {
			return nil, false, err
		}
		for i := range found {
			keep(&found[i])
		}
	default:
		return nil, false, nil
	}
	return selected, true, nil
}

func (p *pager) selects(r *record.Record) bool {
	cause, wanted := talliedOf(&state.Record{Record: *r}, 0).cause.Value(), p.query.Cause
	return r.IsDeadLetter() && p.query.Matches(r) && (wanted == "" || wanted == cause || wanted == otherCauses && !p.hasGroup(cause))
}

func (p *pager) hasGroup(name string) bool {
	return slices.ContainsFunc(p.page.ByCause, func(g record.Group) bool { return g.Name == name })
}

// counted reports whether the sums know the query's cause. A rare one may be among otherCauses.
func (p *pager) counted() bool {
	return p.query.Cause == "" || p.hasGroup(p.query.Cause) || !p.hasGroup(otherCauses)
}

func (p *pager) takeByAge(selected []record.Record) {
	selected = slices.DeleteFunc(selected, func(r record.Record) bool { return p.at.passed(&r) })
	slices.SortFunc(selected, func(a, b record.Record) int { return pageMark{started: a.StartedAt.UnixMicro(), id: a.ID}.compare(&b) })
	p.page.Letters = selected[:min(len(selected), p.query.Limit)]
	if len(selected) > p.query.Limit {
		next := &selected[p.query.Limit]
		p.page.Next = pageMark{next.StartedAt.UnixMicro(), next.ID, p.at.from}.String()
	}
}

func (p *pager) takeByID(ctx context.Context) error {
	looked := 0
	for letter, err := range p.Hot.Scans.LettersFrom(ctx, p.at.from, p.page.Total) {
		if err != nil {
			return err
		}
		wanted := !p.at.passed(&letter.Record) && p.selects(&letter.Record)
		if looked++; looked > maxLooked || wanted && len(p.page.Letters) == p.query.Limit {
			p.page.Next = pageMark{p.at.started, p.at.id, letter.ID}.String()
			p.page.Searched = float64(binary.BigEndian.Uint32(letter.ID[:])) / (1 << 32)
			break
		}
		if wanted {
			p.page.Letters = append(p.page.Letters, letter.Record)
		}
	}
	return nil
}
