package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// Each key leaves some 50 KB of garbage in etcd and its client. At Go's default pace, a busy server
// with a small heap therefore spends a fifth of its time collecting it. So the heap may grow by
// heapHeadroom between collections, within these percentages of what is live.
const (
	heapHeadroom                 = 288 << 20
	minHeapGrowth, maxHeapGrowth = 100, 500
)

func heapGrowth(live uint64) int {
	return int(min(max(100*heapHeadroom/max(live, 1), minHeapGrowth), maxHeapGrowth))
}

// favourSpeed is for the commands that take keys. It leaves a pace that the user has chosen alone.
var favourSpeed = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		paceHeap()
	}
})

// paceHeap sets the pace now, and again after each collection. GOMEMLIMIT still applies.
func paceHeap() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(heapGrowth(live[0].Value.Uint64()))
	// Nothing refers to the new object, so the next collection frees it.
	runtime.AddCleanup(new(*byte), func(struct{}) { paceHeap() }, struct{}{})
}
