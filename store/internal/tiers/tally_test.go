package tiers

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

func TestADeadLettersSizeCountsItsLabelsAndSteps(t *testing.T) {
	letter := &state.Record{Course: state.Course{Bytes: 5000}, Record: record.Record{Labels: record.Labels{"order": strings.Repeat("v", 195)}}}
	assert.EqualValues(t, letterOverhead+5200, talliedOf(letter, 0).size)
}
