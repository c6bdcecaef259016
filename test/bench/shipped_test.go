package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/test/proc"
)

func TestMain(m *testing.M) { proc.Main(m) }

// shipped measures idem bench, which sets its process up as idem serve does.
func shipped(args ...string) func(*testing.B) result {
	return func(b *testing.B) result {
		return runBench(b, proc.Binary(b), append([]string{"bench", "-o", "json", "--hot-window", steady().HotWindow.String()}, args...)...)
	}
}

// runBench runs a program that has the flags and the output of idem bench.
func runBench(b *testing.B, program string, args ...string) result {
	var out, log bytes.Buffer
	cmd := exec.Command(program, append(args, "--concurrency", fmt.Sprint(callers), "--duration", duration.String())...)
	cmd.Stdout, cmd.Stderr = &out, &log
	defer func() {
		if b.Failed() {
			b.Log(log.String())
		}
	}()
	b.ReportMetric(peakMB(b, cmd), "resident-MB")
	var run struct {
		Rate    float64                    `json:"keys_per_second"`
		Latency struct{ P50, P99 float64 } `json:"latency_ms"`
	}
	require.NoError(b, json.Unmarshal(out.Bytes(), &run))
	return result{rate: run.Rate, p50: time.Duration(run.Latency.P50 * 1e6), p99: time.Duration(run.Latency.P99 * 1e6)}
}

// peakMB runs a command and samples its peak memory, on Linux. The figure that wait reports would
// include this process's, from before the exec.
func peakMB(b *testing.B, cmd *exec.Cmd) (mb float64) {
	require.NoError(b, cmd.Start())
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			require.NoError(b, err)
			return mb
		case <-time.After(10 * time.Millisecond):
			text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)) // It may just have ended.
			_, line, _ := strings.Cut(string(text), "VmHWM:")
			var kiB float64
			_, _ = fmt.Sscan(line, &kiB)
			mb = max(mb, kiB*1024/1e6)
		}
	}
}
