package hot

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/idem/idem/lease"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// Owner is this process's presence in etcd: its lease, and the keys on that lease.
type Owner struct {
	*conn
	lease *lease.Owner
}

// Join gets a lease in the background, and keeps one until Close.
func (t *Tier) Join(ctx context.Context, info record.OwnerInfo, ttl time.Duration, log *slog.Logger) *Owner {
	c := t.conn
	return &Owner{c, lease.Start(ctx, c.client, lease.Config{Prefix: c.keys.owners, Value: encodeInfo(info), TTL: ttl, Logger: log})}
}

func encodeInfo(info record.OwnerInfo) string {
	value, _ := json.Marshal(info) // Strings, numbers and a time can't fail.
	return string(value)
}

// Await waits until there is a lease, or ctx ends.
func (o *Owner) Await(ctx context.Context) error {
	_, err := o.lease.Await(ctx)
	return classify(err)
}

// Close gives the lease up.
func (o *Owner) Close() { o.lease.Close() }

// Lead runs job whenever this process is the one elected for it, until ctx ends.
func (o *Owner) Lead(ctx context.Context, name string, job func(context.Context)) {
	o.lease.Lead(ctx, o.keys.elections+name, job)
}

// Term is one lease of this process, which a claim can name as its owner.
type Term struct{ lease *lease.Lease }

// Term returns the lease that is known to be alive, or state.ErrNoLease.
func (o *Owner) Term() (Term, error) {
	term, err := o.lease.Current()
	if err != nil {
		return Term{}, state.Mark(classify(err), state.ErrNoLease)
	}
	return Term{term.Lease}, nil
}

// Owner is what a claim's guard compares.
func (t Term) Owner() state.Owner {
	return state.Owner{Lease: int64(t.lease.ID), Version: state.Version(t.lease.Revision())}
}

// CutOff moves the owner key past a version. Once it returns nil, no claim that compares
// that version can land, however long it was delayed.
func (t Term) CutOff(ctx context.Context, v state.Version) error {
	return classify(t.lease.Rewrite(ctx, int64(v)))
}

// Observe takes the owner key's version from a refusal of a claim that compared sent. An
// older one means that the lease has expired, or that etcd went back in time.
func (t Term) Observe(sent, found state.Version) error {
	if found < sent {
		t.lease.Drop()
		return state.Mark(lease.ErrNotHeld, state.ErrNoLease)
	}
	t.lease.Observe(int64(found))
	return nil
}

// PublishReplica says how far this process's replica has come.
func (o *Owner) PublishReplica(ctx context.Context, t Term, through state.Position) error {
	return o.publish(ctx, t, o.keys.readers, encodeNumber(through))
}

// WithdrawReplica says that this process no longer reads from its replica.
func (o *Owner) WithdrawReplica(ctx context.Context, t Term) error {
	_, err := o.txn(ctx, nil, txn.Delete(lease.Key(o.keys.readers, t.lease.ID)))
	return err
}

func (o *Owner) publish(ctx context.Context, t Term, prefix, value string) error {
	_, err := o.txn(ctx, nil, txn.PutOn(t.lease.ID, lease.Key(prefix, t.lease.ID), []byte(value)))
	return err
}
