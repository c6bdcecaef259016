package testenv

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

// reserve keeps nothing in memory, so a second call stands for another process.
func TestAnAddressIsReservedWhileNothingListensOnIt(t *testing.T) {
	require.False(t, reserve(t, int(netip.MustParseAddrPort(FreeAddress(t)).Port())))
}
