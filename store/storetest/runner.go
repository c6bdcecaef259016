package storetest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/idem/idem/lease"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/internal/testhook"
)

// shutdownGrace is how long work that a test left running can hold up its end.
const shutdownGrace = time.Second

// longAgo is longer than any wait of the waiting rule.
const longAgo = 100 * 365 * 24 * time.Hour

var errCrashed = errors.New("storetest: this runner has crashed")

// process holds what would die with a runner if it ran in a process of its own: its
// connection to etcd, and the leases granted over that.
type process struct {
	client *clientv3.Client
	owners string // the prefix of its store's owner keys
	log    *slog.Logger

	skipsWaiting bool
	dead         atomic.Bool
	trap         atomic.Pointer[trap]
	// crash is Env.Crash for this runner, and over is closed when the test ends.
	crash func()
	over  chan struct{}

	mu     sync.Mutex
	leases []clientv3.LeaseID
}

func (p *process) noteLeases(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, call grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if p.dead.Load() {
		return errCrashed // The client would retry a closed connection's error for seconds.
	}
	err := call(ctx, method, req, reply, conn, options...)
	if grant, ok := reply.(*pb.LeaseGrantResponse); ok && err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.leases = append(p.leases, clientv3.LeaseID(grant.ID))
	}
	return err
}

// around is called in place of each attempt's work.
func (p *process) around(ctx context.Context, work testhook.Work) store.Verdict {
	if attempt, _ := store.AttemptFrom(ctx); attempt.Journal != nil {
		return p.runFlow(ctx, attempt, work)
	}
	return p.showPanic(ctx, work)
}

// showPanic writes a panic's value to the test's output. The store's own log has only its
// type, since the value may quote a body.
func (p *process) showPanic(ctx context.Context, work testhook.Work) store.Verdict {
	defer func() {
		if value := recover(); value != nil {
			p.log.Error("storetest: the work panicked", "value", fmt.Sprint(value), "stack", string(debug.Stack()))
			panic(value)
		}
	}()
	return work(ctx)
}

// Start returns a new runner on the store, like one more instance of a service.
func (e *Env) Start(options ...Option) *store.Runner {
	e.t.Helper()
	s := e.settings(options)
	p := &process{owners: store.Prefix(s.namespace()) + "owners/", log: e.logger, skipsWaiting: s.skipsWaiting, over: make(chan struct{})}
	hooks := testhook.Hooks{Around: p.around}
	if s.skipsWaiting {
		hooks.Waited = longAgo
	}
	p.client = e.dial(options, grpc.WithChainUnaryInterceptor(p.noteLeases))
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	runner, err := e.open(p.client, options).Start(testhook.With(ctx, hooks), s.runner)
	e.must("start a runner", err)
	// A crash uses the test, so none may be under way when that ends.
	var crash sync.Once
	p.crash = func() { crash.Do(func() { e.Crash(runner) }) }
	e.t.Cleanup(func() {
		crash.Do(func() {})
		shutDown(runner, shutdownGrace)
		close(p.over)
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	e.runners[runner] = p
	return runner
}

func shutDown(runner *store.Runner, grace time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	_ = runner.Shutdown(ctx) // a test may end with work open or etcd down
}

func (e *Env) process(runner *store.Runner) *process {
	e.t.Helper()
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.runners[runner]
	if p == nil {
		e.t.Fatal("storetest: this Env did not start that runner")
	}
	return p
}

// Crash does to a runner what kill -9 would: it stores nothing more, not even the
// result of work that is still running. Its lease ends at once, which spares the test
// the wait for the TTL. Another runner then marks its open records IN_DOUBT.
func (e *Env) Crash(runner *store.Runner) {
	e.t.Helper()
	p := e.process(runner)
	p.dead.Store(true)
	_ = p.client.Close() // its error is only the cancellation
	shutDown(runner, 0)
	e.ExpireLease(runner)
}

// ExpireLease ends a runner's lease, as a pause longer than the TTL would. The runner
// lives on: it takes a new lease, and stores its late results. Claims of the key API
// have leases of their own, which neither this nor Crash ends.
func (e *Env) ExpireLease(runner *store.Runner) {
	e.t.Helper()
	p := e.process(runner)
	p.mu.Lock()
	leases := slices.Clone(p.leases)
	p.mu.Unlock()

	client := e.Client(OnMember(e.Leader()))
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for _, id := range leases {
		resp, err := client.Get(ctx, lease.Key(p.owners, id))
		e.must("read the lease's owner", err)
		var owner store.OwnerInfo
		for _, kv := range resp.Kvs {
			e.must("decode the lease's owner", json.Unmarshal(kv.Value, &owner))
		}
		if owner.Remote {
			continue
		}
		if _, err := client.Revoke(ctx, id); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			e.must("revoke the lease", err)
		}
	}
}

// Await waits until the record with that id is in the given state, and returns it.
func (e *Env) Await(id store.ID, state store.State, options ...Option) store.Record {
	e.t.Helper()
	return e.await(id, state.String(), options, func(r store.Record, err error) bool { return err == nil && r.State == state })
}

// AwaitFree waits until there is no record with that id, as after a verdict of no effect.
func (e *Env) AwaitFree(id store.ID, options ...Option) {
	e.t.Helper()
	e.await(id, "free", options, func(_ store.Record, err error) bool { return errors.Is(err, store.ErrNotFound) })
}

func (e *Env) await(id store.ID, what string, options []Option, done func(store.Record, error) bool) store.Record {
	e.t.Helper()
	s := e.Open(options...)
	for deadline := time.Now().Add(patience); ; time.Sleep(5 * time.Millisecond) {
		record, err := s.Get(context.Background(), id)
		if done(record, err) {
			return record
		}
		if time.Now().After(deadline) {
			e.t.Fatalf("storetest: record %s did not become %s: its state is %q, its cause %q, and the error %v", id, what, record.State, record.Cause, err)
		}
	}
}
