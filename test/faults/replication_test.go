//go:build unix

package faults

import (
	"math/rand/v2"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/test/netfault"
)

// startReplica sends the primary's log over the links between the regions, so that a partition
// cuts it too, and then over a link of its own.
func (w *world) startReplica(t testing.TB, region int) *pgtest.Server {
	u, err := url.Parse(w.primaryFrom(t, region))
	require.NoError(t, err)
	u.Host = netfault.Proxy(t, netfault.Route{Network: "tcp", Address: u.Host, Out: new(netfault.Link), Back: &w.replication[region]})
	return w.postgres[0].ReplicaVia(t, u.String(), w.layout.postgres...)
}

// cutReplication leaves the replicas answering from the past, for longer than the hot window. One
// hears nothing, and the other loses its connection again and again.
func cutReplication(_ testing.TB, w *world, random *rand.Rand) {
	silent := 1 + random.IntN(regions-1)
	for r := 1; r < regions; r++ {
		w.replication[r].Set(netfault.Fault{Stall: r == silent, Drop: r != silent})
		defer w.replication[r].Set(netfault.Fault{})
	}
	time.Sleep(time.Second + brief(random))
}
