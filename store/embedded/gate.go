package embedded

import (
	"context"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
)

// drainTime is how long calls in progress get to finish when a member stops.
const drainTime = 500 * time.Millisecond

// gate admits every call into etcd, so that a member can stop cleanly. It refuses calls
// once the member is stopping, since etcd panics on a closed database. It also ends open
// streams, which would delay the stop by 7 s.
type gate struct {
	mu      sync.RWMutex
	closing bool
	calls   sync.WaitGroup
	ended   context.Context
	end     context.CancelFunc
}

func newGate() *gate {
	g := &gate{}
	g.ended, g.end = context.WithCancel(context.Background())
	return g
}

// bind returns a context that also ends with the gate.
func (g *gate) bind(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(g.ended, cancel)
	return ctx, func() { stop(); cancel() }
}

// through makes one call, unless the gate is closing.
func through[T any](ctx context.Context, g *gate, call func(context.Context) (T, error)) (result T, err error) {
	g.mu.RLock()
	if g.closing {
		g.mu.RUnlock()
		return result, rpctypes.ErrGRPCStopped
	}
	g.calls.Add(1)
	g.mu.RUnlock()
	defer g.calls.Done()

	ctx, release := g.bind(ctx)
	defer release()
	if result, err = call(ctx); err != nil && g.ended.Err() != nil {
		err = rpctypes.ErrGRPCStopped
	}
	return result, err
}

// close refuses new calls and returns when none is left.
func (g *gate) close() {
	g.mu.Lock()
	g.closing = true
	g.mu.Unlock()
	timer := time.AfterFunc(drainTime, g.end)
	g.calls.Wait()
	timer.Stop()
	g.end()
}

func (g *gate) serverOptions() []grpc.ServerOption {
	unary := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		return through(ctx, g, func(ctx context.Context) (any, error) { return handle(ctx, req) })
	}
	stream := func(srv any, s grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) (err error) {
		if g.ended.Err() == nil {
			ctx, release := g.bind(s.Context())
			defer release()
			err = handle(srv, boundStream{s, ctx})
		}
		if g.ended.Err() != nil {
			return rpctypes.ErrGRPCStopped // a client resumes after this code, and not after "canceled"
		}
		return err
	}
	return []grpc.ServerOption{grpc.ChainUnaryInterceptor(unary), grpc.ChainStreamInterceptor(stream)}
}

type boundStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s boundStream) Context() context.Context { return s.ctx }
