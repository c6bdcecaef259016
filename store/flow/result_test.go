package flow

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

// An operator can give any bytes as a step's result. A decline stays one, and no other does.
func FuzzResult(f *testing.F) {
	f.Add([]byte(`{"Charge":"ch_1","Cents":5}`), false)
	f.Add([]byte(`{"error":{"code":"card","message":"no","status":402}}`), true)
	f.Add([]byte(`no`), true)
	type receipt struct {
		Charge string
		Cents  int
	}
	f.Fuzz(func(t *testing.T, body []byte, declined bool) {
		value, err := decodeResult[receipt](body, declined)
		_, isDecline := errors.AsType[*Declined](err)
		require.Equal(t, declined, isDecline)
		require.Equal(t, Ack, DispositionOf(err), "it has run, whatever its result")
		if err == nil {
			stored, _, err := encodeResult(value, nil)
			require.NoError(t, err)
			again, err := decodeResult[receipt](stored, false)
			require.NoError(t, err)
			require.Equal(t, value, again)
		}
	})
}
