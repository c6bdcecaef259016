package embedded

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// maxSocketPath is macOS's limit. Linux and Windows allow 107 bytes.
const maxSocketPath = 103

// socketPath returns a name for dir's socket that is short enough to bind or dial,
// and valid until release. A long directory is reached through a temporary link, so
// that the socket itself always stays under the directory's protection.
func socketPath(dir string) (path string, release func(), err error) {
	if path = filepath.Join(dir, socketFile); len(path) <= maxSocketPath {
		return path, func() {}, nil
	}
	tmp, err := os.MkdirTemp("", "idem")
	if err != nil {
		return "", nil, fmt.Errorf("the path %q is too long for a socket, and a link to it failed: %w", dir, err)
	}
	release = func() { _ = os.RemoveAll(tmp) }
	link := filepath.Join(tmp, "d")
	if path = filepath.Join(link, socketFile); len(path) > maxSocketPath {
		release()
		return "", nil, fmt.Errorf("%w: both %q and the temporary directory are too long for a socket: shorten either", ErrConfig, dir)
	}
	if err := os.Symlink(dir, link); err != nil {
		release()
		return "", nil, fmt.Errorf("the path %q is too long for a socket, and a link to it failed: %w", dir, err)
	}
	return path, release, nil
}

// Dial returns a client of whichever process runs dir's etcd, now or later. It
// starts nothing and does not wait: calls do, until their context ends. The client
// reconnects after a restart. The caller closes it.
func Dial(dir string, options ...grpc.DialOption) (*clientv3.Client, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	// The path stays out of the endpoint, where gRPC would parse it as a URL.
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		path, release, err := socketPath(dir)
		if err != nil {
			return nil, err
		}
		defer release()
		return new(net.Dialer).DialContext(ctx, "unix", path)
	}
	return clientv3.New(clientv3.Config{
		Endpoints: []string{"unix://" + socketFile},
		Logger:    zap.NewNop(),
		DialOptions: append([]grpc.DialOption{
			grpc.WithContextDialer(dial),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.5, MaxDelay: 100 * time.Millisecond},
				MinConnectTimeout: 20 * time.Second,
			}),
		}, options...),
	})
}
