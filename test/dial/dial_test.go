package dial_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/dial"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/netfault"
)

const patience, poll = time.Minute, 20 * time.Millisecond

// route is the way to one member.
type route struct {
	url       string
	out, back netfault.Link
}

func newRoute(t *testing.T, dir string, delay time.Duration) *route {
	r := &route{}
	r.out.Set(netfault.Fault{Delay: delay})
	r.url = "http://" + netfault.Proxy(t, netfault.Route{Network: "unix", Address: filepath.Join(dir, "etcd.sock"), Out: &r.out, Back: &r.back})
	return r
}

func mustDial(t *testing.T, endpoints ...string) *clientv3.Client {
	client, err := dial.Dial(t.Context(), dial.Config{Endpoints: endpoints, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func awaitMember(t *testing.T, client *clientv3.Client, r *route) {
	t.Helper()
	testenv.Await(t, func() bool { return client.Endpoints()[0] == r.url })
}

func awaitCall(t *testing.T, call func(context.Context) error) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.NoError(c, call(ctx))
	}, patience, poll)
}

func TestMoves(t *testing.T) {
	t.Parallel()
	env := storetest.NewCluster(t)
	var routes []*route
	for i, delay := range []time.Duration{0, 40 * time.Millisecond, 200 * time.Millisecond} {
		routes = append(routes, newRoute(t, env.Dir(storetest.OnMember(i)), delay))
	}
	near, middle, far := routes[0], routes[1], routes[2]
	client := mustDial(t, far.url, "http://"+testenv.FreeAddress(t), near.url, middle.url)
	awaitMember(t, client, near)
	put := func(ctx context.Context) error { _, err := client.Put(ctx, "k", "v"); return err }

	t.Run("off a black hole, with watches and renewals", func(t *testing.T) {
		events := client.Watch(t.Context(), "k", clientv3.WithCreatedNotify())
		require.True(t, (<-events).Created)
		lease, err := client.Grant(t.Context(), 10)
		require.NoError(t, err)
		renewals, err := client.KeepAlive(t.Context(), lease.ID)
		require.NoError(t, err)
		require.NotNil(t, <-renewals)

		near.back.Set(netfault.Fault{Stall: true})
		awaitMember(t, client, middle)
		awaitCall(t, put)
		assert.NotEmpty(t, (<-events).Events)
		assert.NotNil(t, <-renewals)
	})
	t.Run("back to the nearest", func(t *testing.T) {
		near.back.Set(netfault.Fault{})
		awaitMember(t, client, near)
	})
	t.Run("to the last member, which has no quorum", func(t *testing.T) {
		env.StopEtcd(0, 1)
		for _, c := range []*clientv3.Client{client, mustDial(t, near.url, far.url)} {
			awaitCall(t, func(ctx context.Context) error { _, err := c.Get(ctx, "k", clientv3.WithSerializable()); return err })
		}
	})
}

func TestTwoClustersAreNeverMixed(t *testing.T) {
	t.Parallel()
	lone := newRoute(t, storetest.NewEnv(t).Dir(), 0)
	other := newRoute(t, storetest.NewCluster(t).Dir(), 0)

	// A slow answer is checked only after Dial has returned.
	testenv.Await(t, func() bool {
		client, err := dial.Dial(t.Context(), dial.Config{Endpoints: []string{lone.url, other.url}})
		if err == nil {
			_ = client.Close()
			return false
		}
		return assert.ErrorContains(t, err, "different etcd clusters")
	})

	other.back.Set(netfault.Fault{Stall: true})
	logged := make(signal, 1)
	client, err := dial.Dial(t.Context(), dial.Config{Endpoints: []string{lone.url, other.url}, Logger: slog.New(slog.NewTextHandler(logged, nil))})
	require.NoError(t, err)
	defer client.Close()
	lone.back.Set(netfault.Fault{Stall: true})
	other.back.Set(netfault.Fault{})
	assert.Contains(t, <-logged, "belongs to another cluster")
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, err = client.Get(ctx, "k")
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

// signal passes on the first line of a log.
type signal chan string

func (s signal) Write(p []byte) (int, error) {
	select {
	case s <- string(p):
	default:
	}
	return len(p), nil
}

func TestNobodyThere(t *testing.T) {
	t.Parallel()
	address := testenv.FreeAddress(t)
	_, err := dial.Dial(t.Context(), dial.Config{Endpoints: []string{" " + address + " ", ""}})
	require.ErrorContains(t, err, "http://"+address)
	assert.ErrorContains(t, err, "connection refused")
	assert.NotContains(t, err.Error(), "\n")
}

func TestWrongSettings(t *testing.T) {
	text := filepath.Join(t.TempDir(), "text")
	require.NoError(t, os.WriteFile(text, []byte("hello"), 0o600))
	plain, secure := []string{"http://127.0.0.1:1"}, []string{"https://127.0.0.1:1"}
	for want, cfg := range map[string]dial.Config{
		"no endpoint":            {Endpoints: []string{" "}},
		"is not https://":        {Endpoints: []string{"ftp://127.0.0.1:1"}},
		"/v3":                    {Endpoints: []string{"http://127.0.0.1:1/v3"}},
		"holds a credential":     {Endpoints: []string{"http://root:hunter2@127.0.0.1:1"}},
		"mix http and https":     {Endpoints: append(plain, secure...)},
		"would ignore the TLS":   {Endpoints: plain, CACert: text},
		"no such file":           {Endpoints: secure, CACert: text + ".missing"},
		"no PEM certificate":     {Endpoints: secure, CACert: text},
		"its key go together":    {Endpoints: secure, Cert: text},
		"the client certificate": {Endpoints: secure, Cert: text, Key: text},
		"password go together":   {Endpoints: plain, User: "idem"},
	} {
		_, err := dial.Dial(t.Context(), cfg)
		require.ErrorIs(t, err, dial.ErrConfig, want)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, err, cfg.Validate())
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
