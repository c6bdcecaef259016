package lease

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// heartbeats answers each one with success, after calling during.
type heartbeats struct {
	clientv3.Lease
	during func()
}

func (h heartbeats) KeepAliveOnce(context.Context, clientv3.LeaseID) (*clientv3.LeaseKeepAliveResponse, error) {
	h.during()
	return &clientv3.LeaseKeepAliveResponse{}, nil
}

func TestALeaseThatWentDuringASlowHeartbeatGetsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 32 { // A select chooses at random.
			l := &Lease{TTL: time.Second, gone: make(chan struct{})}
			sent := 0
			client := &clientv3.Client{Lease: heartbeats{during: func() {
				if sent++; sent == 1 {
					close(l.gone)
					time.Sleep(l.TTL / 2)
				}
			}}}
			(&Owner{client: client, changed: make(chan struct{})}).hold(t.Context(), l, time.Now())
			require.Equal(t, 1, sent)
		}
	})
}
