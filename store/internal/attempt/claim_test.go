package attempt

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

type yieldKey struct{}

// refusing is a process whose archive refuses every look-up. It notes which calls yielded.
type refusing struct {
	Records
	Archive
	Settings
	Observer
	yielded map[bool]int
}

func (r refusing) note(ctx context.Context) { r.yielded[ctx.Value(yieldKey{}) != nil]++ }

func (r refusing) LookUp(ctx context.Context, _ record.ID, _ state.Need) (state.Sighting, error) {
	r.note(ctx)
	return state.Sighting{}, record.ErrOverloaded
}

func (r refusing) Read(ctx context.Context, _ record.ID) (*state.Record, error) {
	r.note(ctx)
	return nil, nil
}

func (refusing) Current() *state.Settings { return &state.Settings{} }
func (refusing) ClaimFailed()             {}

func (refusing) Span(ctx context.Context, _ string, _ record.ID) (context.Context, func()) {
	return ctx, func() {}
}

func TestEveryClaimButALateSuccessYields(t *testing.T) {
	for purpose, want := range map[state.Purpose]map[bool]int{state.ToStart: {true: 2}, state.ToCancel: {true: 2}, state.ToFinish: {false: 1}} {
		p := refusing{yielded: map[bool]int{}}
		claimer := NewClaimer(&Ports{
			Records: p, Archive: p, Settings: p, Observer: p, Log: slog.New(slog.DiscardHandler),
			Yielding: func(ctx context.Context) context.Context { return context.WithValue(ctx, yieldKey{}, true) },
		})
		err := claimer.Claim(t.Context(), &Try{Claim: state.NewClaim(purpose, &state.Record{}, "")}, time.Now().Add(time.Hour))
		require.ErrorIs(t, err, record.ErrOverloaded)
		assert.Equal(t, want, p.yielded, purpose)
	}
}
