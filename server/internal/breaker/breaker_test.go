package breaker

import (
	"log/slog"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/server/outage"
)

func TestBreakersAreBounded(t *testing.T) {
	t.Parallel()
	b := New(Config{Failures: 2}, nil, slog.New(slog.DiscardHandler))
	b.Allow(outage.Sender{Tenant: "healthy"})(nil)
	assert.Empty(t, b.circuits)
	for i := range maxCircuits + 10 {
		b.Allow(outage.Sender{Tenant: strconv.Itoa(i)})(ErrDeadLetter)
	}
	assert.Len(t, b.circuits, maxCircuits)
}
