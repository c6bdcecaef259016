package dial

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const loginMethod = "/etcdserverpb.Auth/Authenticate"

// errReopen is a status on which etcd's client opens a stream anew, and resumes its watches.
var errReopen = status.Error(codes.Unavailable, "the stream's auth token has been replaced")

// session logs a user in, in place of etcd's client. That one logs in for every new stream, so for
// every heartbeat, and never for a stream that is open. All watches share one stream, so once its
// token has expired, every new watch is refused.
type session struct {
	user, password string
	client         *clientv3.Client
	// token is replaced by each login. It is empty if etcd has auth off.
	token  atomic.Pointer[string]
	logins singleflight.Group
}

// renew logs in, unless that has been done since the stale token was read. A login is slow by
// design, so it goes on when its caller gives up.
func (s *session) renew(ctx context.Context, stale *string) error {
	login := s.logins.DoChan("", func() (any, error) {
		if s.token.Load() != stale {
			return nil, nil
		}
		ctx, cancel := context.WithTimeout(s.client.Ctx(), maxLogin)
		defer cancel()
		switch resp, err := s.client.Authenticate(ctx, s.user, s.password); {
		case errors.Is(err, rpctypes.ErrAuthNotEnabled):
			s.token.Store(new(""))
		case err != nil:
			return nil, err
		default:
			s.token.Store(&resp.Token)
		}
		return nil, nil
	})
	select {
	case result := <-login:
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func withToken(ctx context.Context, token *string) context.Context {
	if *token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, *token)
}

// refusesToken goes by the text, since that is all that a refused watch has.
func refusesToken(reason string) bool {
	return slices.ContainsFunc([]error{rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision, rpctypes.ErrUserEmpty},
		func(refusal error) bool { return strings.HasSuffix(reason, refusal.Error()) })
}

// call sends a refused call once more, with a new token. etcd checks a token before it changes anything.
func (s *session) call(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if method == loginMethod {
		return invoke(ctx, method, req, reply, conn, opts...)
	}
	token := s.token.Load()
	err := invoke(withToken(ctx, token), method, req, reply, conn, opts...)
	if err == nil || !refusesToken(err.Error()) {
		return err
	}
	if err := s.renew(ctx, token); err != nil {
		return err
	}
	return invoke(withToken(ctx, s.token.Load()), method, req, reply, conn, opts...)
}

func (s *session) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	token := s.token.Load()
	life, end := context.WithCancel(ctx)
	stream, err := open(withToken(life, token), desc, conn, method, opts...)
	if err != nil {
		end()
		return nil, err
	}
	return &sessionStream{stream, end, func() error { return s.renew(ctx, token) }}, nil
}

// sessionStream ends when etcd refuses the token with which it was opened.
type sessionStream struct {
	grpc.ClientStream
	end   context.CancelFunc
	renew func() error
}

func (s *sessionStream) RecvMsg(message any) error {
	var reason string
	err := s.ClientStream.RecvMsg(message)
	if err != nil {
		s.end()
		reason = err.Error()
	} else if watch, ok := message.(*pb.WatchResponse); ok {
		reason = watch.CancelReason
	}
	// If the login fails, the refusal stands, and the next one leads to another try.
	if reason == "" || !refusesToken(reason) || s.renew() != nil {
		return err
	}
	s.end()
	return errReopen
}
