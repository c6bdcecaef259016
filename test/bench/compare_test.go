package bench

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
)

var chart = flag.String("chart", "", "write the side-by-side rates to this SVG file")

type system struct {
	name, label string
	measure     func(*testing.B) result
	rates       []float64
}

// driven measures an operation that is called from this process.
func driven(start func(*testing.B) operation) func(*testing.B) result {
	return func(b *testing.B) result { return timed(b, callers, start(b)) }
}

// alternate measures the systems in turn, each time on a new server, and prints how the first
// one's median compares. It returns those that -bench has not left out.
func alternate(b *testing.B, systems ...*system) []*system {
	for range *rounds {
		for _, s := range systems {
			b.Run(s.name, func(b *testing.B) {
				r := s.measure(b)
				s.rates = append(s.rates, r.rate)
				report(b, map[string]float64{"keys/s": r.rate, "p50-ms": millis(r.p50), "p99-ms": millis(r.p99)})
			})
		}
	}
	systems = slices.DeleteFunc(systems, func(s *system) bool { return s.rates == nil })
	for i := 1; i < len(systems); i++ {
		fmt.Printf("%s / %s: %.2fx\n", systems[0].name, systems[i].name, median(systems[0].rates)/median(systems[i].rates))
	}
	return systems
}

func BenchmarkSideBySide(b *testing.B) {
	systems := alternate(b,
		&system{name: "idem", label: "idem, with its archive", measure: shipped()},
		&system{name: "library", label: "idem as a library", measure: driven(func(b *testing.B) operation { return fresh(loneIdem(b)) })},
		&system{name: "redis", label: "Redis, appendfsync always", measure: driven(redisBaseline)},
		&system{name: "postgres", label: "PostgreSQL", measure: driven(postgresBaseline)},
		&system{name: "leases-left", label: "etcd, leases left to expire", measure: driven(leasePerKeyBaseline(false))},
		&system{name: "leases-revoked", label: "etcd, leases revoked", measure: driven(leasePerKeyBaseline(true))},
	)
	if *chart != "" {
		require.NoError(b, os.WriteFile(*chart, []byte(barChart(systems)), 0o644))
	}
}

func barChart(systems []*system) string {
	const width, labels, bars, row, top = 640, 200, 360, 34, 44
	most := 0.0
	for _, s := range systems {
		most = max(most, median(s.rates))
	}
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2933">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-weight="bold">Fresh keys a second, %d callers, fsync on</text>
`, width, top+row*len(systems)+6, callers)
	for i, s := range systems {
		y, length, colour := top+i*row, int(bars*median(s.rates)/most), "#9aa5b1"
		if strings.HasPrefix(s.label, "idem") {
			colour = "#1f6feb"
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%d" height="22" fill="%s"/><text x="%d" y="%d">%.0f</text>
`, labels-8, y+16, s.label, labels, y, length, colour, labels+length+6, y+16, median(s.rates))
	}
	return svg.String() + "</svg>\n"
}

// BenchmarkWithoutArchive compares like with like: etcd alone, used in two ways.
func BenchmarkWithoutArchive(b *testing.B) {
	var shared, each float64
	b.Run("idem", func(b *testing.B) {
		s, err := store.Open(b.Context(), startEtcd(b, 1, 0)[0].Client(), nil, store.Config{Create: true, Logger: logger})
		require.NoError(b, err)
		runner, err := s.Start(b.Context(), store.RunnerConfig{})
		require.NoError(b, err)
		shared = timed(b, callers, fresh(runner)).rate
		require.NoError(b, runner.Shutdown(b.Context()))
		report(b, map[string]float64{"keys/s": shared})
	})
	b.Run("leases-revoked", func(b *testing.B) {
		each = timed(b, callers, leasePerKeyBaseline(true)(b)).rate
		report(b, map[string]float64{"keys/s": each, "idem/this": shared / each})
	})
}

// BenchmarkOneCaller compares a lone request with the two Puts that it needs at least.
func BenchmarkOneCaller(b *testing.B) {
	member := startEtcd(b, 1, 0)[0]
	do := fresh(startIdem(b, member, steady()))
	twoPuts := func(ctx context.Context, n int64) error {
		req := requestOf(n)
		_, err := member.Client().Put(ctx, scopeOf(req), string(req.Fingerprint[:]))
		if err == nil {
			_, err = member.Client().Put(ctx, scopeOf(req), string(response))
		}
		return err
	}
	var idem, puts []float64
	for round := range int64(*rounds) {
		puts = append(puts, millis(timed(b, 1, from(round<<32, twoPuts)).p50))
		idem = append(idem, millis(timed(b, 1, from(round<<32, do)).p50))
	}
	report(b, map[string]float64{"idem-ms": median(idem), "two-puts-ms": median(puts), "idem/puts": median(idem) / median(puts)})
}

// BenchmarkThreeMembers has all three in this process, on the same cores and disk.
func BenchmarkThreeMembers(b *testing.B) {
	r := timed(b, callers, fresh(startIdem(b, startEtcd(b, 3, 0)[0], steady())))
	report(b, map[string]float64{"keys/s": r.rate, "p50-ms": millis(r.p50), "p99-ms": millis(r.p99)})
}

// BenchmarkReplays walks all the keys in turn, which is far more than the cache
// holds, and then storms one.
func BenchmarkReplays(b *testing.B) {
	runner := loneIdem(b)
	first, again := timed(b, callers, fresh(runner)), replay(runner)
	all := timed(b, callers, func(ctx context.Context, n int64) error { return again(ctx, n%first.count) })
	storm := timed(b, callers, func(ctx context.Context, _ int64) error { return again(ctx, 0) })
	report(b, map[string]float64{"fresh/s": first.rate, "replays/s": all.rate, "replays/fresh": all.rate / first.rate, "storm/s": storm.rate})
}
