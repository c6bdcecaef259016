package bench

import (
	"context"
	"flag"
	"fmt"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
)

var soakKeys = flag.Int64("keys", 2_000_000, "keys that BenchmarkSoak pushes through")

// BenchmarkSoak has default settings on a 256 MiB quota. One refusal fails it.
func BenchmarkSoak(b *testing.B) {
	const steps, samples = 20, 20000
	runner := startIdem(b, startEtcd(b, 1, 256<<20)[0], store.RunnerConfig{})
	var done int64
	var results []result
	var peakFile, peakMemory float64
	for range steps {
		r := counted(b, *soakKeys/steps, from(done, fresh(runner)))
		done, results = done+r.count, append(results, r)
		st, memory := status(b, runner), residentBytes(b)
		peakFile, peakMemory = max(peakFile, float64(st.DBSize)), max(peakMemory, memory)
		fmt.Printf("%8d keys  %5.0f keys/s  p50 %5.1f ms  p99 %6.1f ms  etcd %3d of %3d MiB in use  %6d hot  %4.0f MB resident\n",
			done, r.rate, millis(r.p50), millis(r.p99), st.DBInUse>>20, st.DBSize>>20, st.Hot, memory/1e6)
	}
	counted(b, samples, func(ctx context.Context, n int64) error { return replay(runner)(ctx, n%samples*done/samples) })
	report(b, map[string]float64{
		"end/early-p50": float64(results[steps-1].p50) / float64(results[1].p50), // the step that ends at a tenth
		"etcd-MiB":      peakFile / (1 << 20), "resident-MB": peakMemory / 1e6,
	})
}

func residentBytes(b *testing.B) float64 {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return gauge(b, registry, "process_resident_memory_bytes")
}

func gauge(b *testing.B, registry *prometheus.Registry, name string) float64 {
	families, err := registry.Gather()
	require.NoError(b, err)
	for _, family := range families {
		if family.GetName() == name {
			return family.Metric[0].GetGauge().GetValue()
		}
	}
	b.Fatalf("there is no metric %s", name)
	return 0
}
