package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyASmallHeapGrowsFasterThanByDefault(t *testing.T) {
	for live, want := range map[uint64]int{0: 500, 50 << 20: 500, 96 << 20: 300, 192 << 20: 150, 288 << 20: 100, 4 << 30: 100} {
		assert.Equal(t, want, heapGrowth(live), live)
	}
}
