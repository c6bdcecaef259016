package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/test/proc"
)

// settling lets the background jobs run before the memory is read.
const settling = 3 * time.Second

// BenchmarkStart reports the time from exec to ready, on a new directory, and the
// resident memory of a server that has had no request.
func BenchmarkStart(b *testing.B) {
	upstream := newBank(b)
	proc.Binary(b)
	var total time.Duration
	var server *proc.Process
	for b.Loop() {
		if server != nil {
			server.Stop(b)
		}
		flags, began := upstream.flags("--data-dir", b.TempDir()), time.Now()
		server = proc.Serve(b, flags...)
		total += time.Since(began)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total.Seconds()*1000/float64(b.N), "ms-to-ready")

	time.Sleep(settling)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", server.PID()))
	if err != nil {
		b.Log("idle memory is read from Linux's /proc:", err)
		return
	}
	_, rest, _ := strings.Cut(string(status), "VmRSS:")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	require.NoError(b, err)
	b.ReportMetric(kib*1024/1e6, "idle-MB")
}
