package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// retryPause separates tries at a call that failed.
const retryPause = 100 * time.Millisecond

// ErrNotHeld means that the owner has no lease that it knows to be alive.
var ErrNotHeld = errors.New("no live lease")

// Config describes an owner.
type Config struct {
	// Prefix is where owner keys go, and Value is what they hold.
	Prefix, Value string
	// TTL is how long the owner outlives its last heartbeat, in whole seconds.
	TTL time.Duration
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// Term is a stretch of time in which a lease is known to be alive.
type Term struct {
	*Lease
	ctx context.Context
}

// Lost is closed once the lease may have expired: a TTL after the last
// successful heartbeat was sent, which is never later than etcd's own expiry.
func (t *Term) Lost() <-chan struct{} { return t.ctx.Done() }

// Owner keeps one lease for a process, and replaces it when it is lost.
type Owner struct {
	client *clientv3.Client
	cfg    Config
	stop   context.CancelFunc
	done   chan struct{}

	mu      sync.Mutex
	term    *Term
	cause   error         // of the latest failure to get or keep a lease
	changed chan struct{} // closed and replaced when term is set
}

// Start returns an owner that gets its lease in the background. ctx gives only values.
func Start(ctx context.Context, client *clientv3.Client, cfg Config) *Owner {
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	o := &Owner{client: client, cfg: cfg, stop: stop, done: make(chan struct{}), changed: make(chan struct{})}
	go o.run(ctx)
	return o
}

// Current returns the running term, or ErrNotHeld with the cause.
func (o *Owner) Current() (*Term, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.term != nil && o.term.ctx.Err() == nil {
		return o.term, nil
	}
	if o.cause != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotHeld, o.cause)
	}
	return nil, ErrNotHeld
}

// Await is Current, but waits for a term until ctx ends or the owner closes.
func (o *Owner) Await(ctx context.Context) (*Term, error) {
	for {
		o.mu.Lock()
		changed := o.changed
		o.mu.Unlock()
		term, err := o.Current()
		if err == nil {
			return term, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, err
		case <-o.done:
			return nil, err
		}
	}
}

// Close ends the heartbeat and revokes the lease, which frees its elections at
// once. If etcd can't be reached, the lease ends with its TTL.
func (o *Owner) Close() {
	o.stop()
	<-o.done
}

func (o *Owner) run(ctx context.Context) {
	defer close(o.done)
	for ctx.Err() == nil {
		sent := time.Now()
		l, err := Grant(ctx, o.client, o.cfg.Prefix, o.cfg.Value, o.cfg.TTL)
		if err != nil {
			o.fail(err)
			sleep(ctx, retryPause)
			continue
		}
		o.hold(ctx, l, sent)
		if ctx.Err() == nil {
			o.cfg.Logger.Warn("the lease is gone; getting a new one", "owner", l.Key)
		}
		_ = Revoke(context.WithoutCancel(ctx), o.client, l.ID) // else its TTL ends it
	}
}

// hold sends heartbeats until the lease is gone. If none succeeds for a TTL, the term ends
// but the heartbeats go on. etcd expires no lease while it lacks a quorum, so the lease
// often survives an outage, and giving it up would put every running attempt in doubt.
func (o *Owner) hold(ctx context.Context, l *Lease, sent time.Time) {
	end, deadline := o.begin(ctx, l, sent)
	defer func() { deadline.Stop(); end() }()
	// After a slow heartbeat the next is due at once, and the select alone might prefer it.
	for pause := l.TTL / 3; !l.isGone(); {
		select {
		case <-ctx.Done():
			return
		case <-l.gone:
			return
		case <-time.After(pause):
		}
		sent = time.Now()
		err := Heartbeat(ctx, o.client, l.ID)
		if err != nil {
			o.fail(fmt.Errorf("heartbeat: %w", err))
			if errors.Is(err, rpctypes.ErrLeaseNotFound) {
				return
			}
			pause = retryPause
			continue
		}
		pause = time.Until(sent.Add(l.TTL / 3))
		if deadline.Stop() {
			deadline.Reset(time.Until(sent.Add(l.TTL)))
		} else {
			end, deadline = o.begin(ctx, l, sent)
		}
	}
}

// begin publishes a term that ends a TTL after sent, unless its timer is reset.
func (o *Owner) begin(ctx context.Context, l *Lease, sent time.Time) (context.CancelFunc, *time.Timer) {
	ctx, end := context.WithCancel(ctx)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.term, o.cause = &Term{Lease: l, ctx: ctx}, nil
	close(o.changed)
	o.changed = make(chan struct{})
	return end, time.AfterFunc(time.Until(sent.Add(l.TTL)), end)
}

func (o *Owner) fail(cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.cause = cause
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
