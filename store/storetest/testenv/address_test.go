package testenv_test

import (
	"net"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
)

func TestAnAddressIsFreeWhileOtherTestsStartProcesses(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	var starters sync.WaitGroup
	t.Cleanup(starters.Wait)
	for range 4 {
		starters.Go(func() {
			for t.Context().Err() == nil {
				assert.NoError(t, exec.Command(self, "-test.list", "^$").Run())
			}
		})
	}
	for range 500 {
		listener, err := net.Listen("tcp", testenv.FreeAddress(t))
		require.NoError(t, err)
		require.NoError(t, listener.Close())
	}
}
