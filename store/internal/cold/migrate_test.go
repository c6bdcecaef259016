package cold

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/state"
)

type silentArchive struct{ Archive }

func (silentArchive) Migrate(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestMigrateGivesUpOnASilentArchive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := New(silentArchive{}, nil, codec.Responses{}, nil).Migrate(t.Context())
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, state.ErrArchive)
	})
}
