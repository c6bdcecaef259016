package observe

import (
	"strconv"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
)

func TestRouteLabelsAreBounded(t *testing.T) {
	t.Parallel()
	m, registry := NewMetrics(), prometheus.NewRegistry()
	_, err := m.Register(registry, nil)
	require.NoError(t, err)
	m.Request("POST /\xff", "executed")
	for i := range maxRoutes + 9 {
		m.Request("POST /"+strconv.Itoa(i), "executed")
	}
	m.Request("POST /0", "executed")

	families, err := registry.Gather()
	require.NoError(t, err)
	executed := map[string]int{}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			if labels := series.GetLabel(); len(labels) == 2 && labels[0].GetValue() == "executed" {
				executed[labels[1].GetValue()] = int(series.GetCounter().GetValue())
			}
		}
	}
	require.Len(t, executed, maxRoutes+2)
	require.Subset(t, executed, map[string]int{"": 0, "POST /\uFFFD": 1, "POST /0": 2, otherRoutes: 10})
}

func TestCountingAllocatesNothing(t *testing.T) {
	m, route := NewMetrics(), "POST /v1/"+strconv.Itoa(1)
	require.Zero(t, testing.AllocsPerRun(100, func() { m.Request(route, "executed") }))
}
