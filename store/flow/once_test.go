package flow_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/storetest"
)

func TestOnceSaysWhatToDoWithAMessage(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	var runs atomic.Int64
	charge, err := flow.Once(runner, "charge", func(_ context.Context, _, order string) (string, error) {
		switch order {
		case "not now":
			return "", flow.NotNow(errTimeout)
		case "declined":
			return "", flow.Decline("no funds")
		}
		if runs.Add(1); order == "timed out" {
			return "", errors.Join(errTimeout, store.ErrResponseExpired)
		}
		return "paid " + order, nil
	})
	require.NoError(t, err)
	for _, c := range []struct {
		key, order, result string
		want               flow.Disposition
	}{
		{"a", "books", "paid books", flow.Ack},
		{"a", "shoes", "", flow.Park},
		{"", "books", "", flow.Park},
		{"b", "declined", "", flow.Ack},
		{"c", "not now", "", flow.Redeliver},
		{"d", "timed out", "", flow.Park},
	} {
		for range 2 {
			got, err := charge.Run(t.Context(), c.key, c.order)
			assert.Equal(t, c.result, got, c)
			assert.Equal(t, c.result == "", err != nil, "%v: %v", c, err)
			assert.Equal(t, c.want, flow.DispositionOf(err), "%v: %v", c, err)
		}
	}
	assert.EqualValues(t, 2, runs.Load())

	require.NoError(t, runner.Close())
	_, err = charge.Run(t.Context(), "e", "books")
	assert.Equal(t, flow.Redeliver, flow.DispositionOf(err), err)
}

func TestAFlowThatBeganNothingIsNeverAcked(t *testing.T) {
	t.Parallel()
	f, err := flow.New(storetest.New(t), "early", func(*flow.Run, int) (int, error) {
		return 0, fmt.Errorf("another key: %w", store.ErrResponseExpired)
	})
	require.NoError(t, err)
	_, err = f.Run(t.Context(), "k", 1)
	assert.Equal(t, flow.Redeliver, flow.DispositionOf(err))
	assert.Equal(t, flow.Ack, flow.DispositionOf(store.ErrResponseExpired))
}

func TestOnceHasAllOfItsWithin(t *testing.T) {
	t.Parallel()
	f, err := flow.Once(storetest.New(t), "slow", func(ctx context.Context, _ string, _ int) (time.Duration, error) {
		deadline, _ := ctx.Deadline()
		return time.Until(deadline), nil
	}, flow.Within(time.Hour))
	require.NoError(t, err)
	left, err := f.Run(t.Context(), "k", 1)
	require.NoError(t, err)
	assert.Greater(t, left, 50*time.Minute)
}
