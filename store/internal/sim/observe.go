package sim

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// key is the truth about one idempotency key, which no process knows all of.
type key struct {
	name string
	// id is the only one if naming is given.
	id       record.ID
	naming   naming
	workload *workload

	// These are the provider's books. The receipt is that of the latest effect.
	effects   int
	paid      record.Fingerprint
	paidAs    record.ID
	receipt   record.Verdict
	fencedOut int64

	// record is what etcd has now, and final the first finished record that it had.
	record, final *state.Record
	// claims has every claim that landed, by its fence. fence and claimedAt are the latest's.
	claims    map[int64]*claim
	fence     int64
	claimedAt time.Duration
	// archived tells that the archive has had the record.
	archived bool
	// course is empty unless the key is a flow's.
	course
}

type claim struct {
	*state.Record
	// by is nil if it was the network that repeated the write.
	by   *task
	runs int
}

func (k *key) request() record.Request {
	req := k.workload.request
	req.Key, req.MaxExecution = k.name, maxExecution
	return req
}

// change is what one revision did to a key. after is nil if the record left etcd.
type change struct {
	key           *key
	before, after *state.Record
	// claim is set if it began an attempt.
	claim *claim
}

// answer is what a client was told in the end.
type answer struct {
	key    *key
	by     *task
	to     record.Request
	result record.Result
	err    error
}

// observe follows what a call has just done to etcd. by is nil for the expiry of a lease.
func (w *world) observe(by *task, repeated bool) {
	events := w.etcd.History[w.observed:]
	if w.observed += len(events); len(events) == 0 {
		return
	}
	w.etcd.notify(events)
	for i, e := range events {
		kind, rest, _ := strings.Cut(string(e.Kv.Key[len(hot.Prefix(namespace)):]), "/")
		switch kind {
		case "meta":
			settings, err := codec.DecodeSettings(e.Kv.Value)
			w.distrusted = w.must(err) && len(settings.Distrusted) > 0
		case "horizon":
			var err error
			w.horizon, err = strconv.ParseInt(string(e.Kv.Value), 10, 64)
			w.must(err)
			w.check(nil, func(c *check) string { return ask(c.tiers, w, w.archive) })
		case "steps":
			digits, name, _ := strings.Cut(rest, "/")
			if id, err := record.ParseID(digits); w.must(err) {
				w.stepChanged(w.byID[id], name, e, by)
			}
		case "log":
			if id, err := record.ParseID(rest[:strings.Index(rest, "/")]); w.must(err) && strings.HasSuffix(rest, "/"+string(record.LogConflict)) {
				w.check(w.byID[id], func(c *check) string { return ask(c.conflict, w, w.byID[id]) })
			}
		case "open", "unsettled", "done":
			// A move deletes the record under one prefix, and then puts it under another.
			moves := e.Type == mvccpb.Event_DELETE && i+1 < len(events) && events[i+1].Type == mvccpb.Event_PUT && strings.HasSuffix(string(events[i+1].Kv.Key), "/"+rest)
			if id, err := record.ParseID(rest); w.must(err) && !moves {
				w.changed(id, e, by, repeated)
			}
		}
	}
}

func (w *world) changed(id record.ID, e *mvccpb.Event, by *task, repeated bool) {
	k := w.byID[id]
	c := change{key: k, before: k.record}
	if e.Type == mvccpb.Event_DELETE {
		w.note(k, "etcd: deleted by %v", by)
	} else {
		r, err := codec.DecodeRecord(id, e.Kv.Value)
		if !w.must(err) {
			return
		}
		codec.Responses{}.Open(r)
		if c.after, r.Version = r, state.Version(e.Kv.ModRevision); r.Fence == 0 && r.State != record.Cancelled {
			r.Fence, c.claim = int64(r.Base)+e.Kv.ModRevision, &claim{Record: r}
			if !repeated {
				c.claim.by = by
			}
		}
		w.note(k, "etcd: attempt %d is %v (id %x, payload %d, cause %q), written by %v", r.Fence, r.State, id[len(id)-2:], r.Fingerprint[0], r.Cause, by)
	}
	w.check(k, func(ch *check) string { return ask(ch.changed, w, c) })

	switch k.record = c.after; {
	case c.claim != nil:
		k.claims[c.claim.Fence], k.fence, k.claimedAt = c.claim, c.claim.Fence, w.now()
		if c.claim.Rerun {
			w.result.Seen["rerun"]++
		}
	case c.after == nil && c.before != nil && c.before.Finished():
		w.evicted = max(w.evicted, int64(c.before.Version))
		w.result.Seen["eviction"]++
	case c.after == nil:
		k.freed = k.fence
		w.result.Seen["freed key"]++
	case c.after.IsDeadLetter():
		k.parkedAt = w.now()
		w.result.Seen["dead letter"]++
	case c.after.Suspended():
		k.parkedAt = w.now()
		w.result.Seen["suspended flow"]++
	case c.after.State == record.Cancelled:
		k.final = c.after
		w.result.Seen["cancelled key"]++
	case k.final == nil:
		if k.final = c.after; c.before == nil {
			w.result.Seen["late success on a freed key"]++
		}
	}
}

func (w *world) copied(b cold.Batch) {
	for _, row := range b.Rows {
		k := w.byID[row.ID]
		k.archived = true
		w.note(k, "archive: copied")
	}
	w.check(nil, func(c *check) string { return ask(c.tiers, w, w.archive) })
}

func (w *world) answered(a answer) {
	if a.result.Replayed {
		w.result.Seen["replay"]++
	}
	if a.result.Replayed && a.result.ID != record.NewID(a.to.Tenant, a.to.Endpoint, a.to.Key) {
		w.result.Seen["replay under another scoping"]++
	}
	if errors.Is(a.err, record.ErrCredentialChanged) {
		w.result.Seen["twin"]++
	}
	w.check(a.key, func(c *check) string { return ask(c.answered, w, a) })
}

func (w *world) must(err error) bool {
	if err != nil {
		w.fail(nil, "what is stored can be read", err.Error())
	}
	return err == nil
}
