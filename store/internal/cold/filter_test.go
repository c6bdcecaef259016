package cold

import (
	"context"
	"iter"
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

func numbered(n int) record.ID { return record.NewID("shop", "charge", strconv.Itoa(n)) }

func hashOf(id record.ID) KeyHash { return KeyHash(id.KeyPrefix()) }

func TestAFullBloomHasItsKeysAndFewOthers(t *testing.T) {
	const keys = 100_000
	set := newBloom(keys)
	for n := range keys {
		require.False(t, set.full())
		set.add(hashOf(numbered(n)))
	}
	require.True(t, set.full())
	mistaken := 0
	for n := range keys {
		require.True(t, set.mayHave(hashOf(numbered(n))))
		if set.mayHave(hashOf(numbered(keys + n))) {
			mistaken++
		}
	}
	require.Less(t, mistaken, keys*5/100)
}

func TestABloomHasAKeyThatCameWithADamagedByte(t *testing.T) {
	for at := range len(KeyHash{}) {
		set, key := newBloom(1000), hashOf(numbered(at))
		damaged := key
		damaged[at] ^= 0x5a
		set.add(damaged)
		require.True(t, set.mayHave(key), at)
	}
}

var guarded = state.Need{Guarded: true}

func TestWhenAFilterIsSure(t *testing.T) {
	for name, c := range map[string]struct {
		id      int
		need    state.Need
		version state.Version
		sure    bool
	}{
		"a new key":               {id: 2, need: guarded, sure: true},
		"as far as is needed":     {id: 2, need: state.Need{Guarded: true, Through: 20}, sure: true},
		"an archived key":         {id: 1, need: guarded},
		"archived by another id":  {id: 2, need: state.Need{Guarded: true, Spans: []state.Span{{ID: numbered(2)}, {ID: numbered(1)}}}},
		"more is needed":          {id: 2, need: state.Need{Guarded: true, Through: 21}},
		"the primary is needed":   {id: 2, need: state.Need{Guarded: true, Primary: true}},
		"no guard follows":        {id: 2},
		"the settings have moved": {id: 2, need: guarded, version: 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := &filter{keys: newBloom(1000), through: 10, seenAt: time.Now().Add(time.Hour)}
			f.note(&Batch{From: 10, Through: 20, Rows: []Row{{ID: numbered(1)}}})
			through, sure := f.lacks(&state.Settings{Version: c.version}, numbered(c.id), c.need)
			require.Equal(t, c.sure, sure)
			require.Equal(t, sure, through == 20)
		})
	}
}

func TestAFilterVouchesForNothingPastABatchThatItMissed(t *testing.T) {
	f := &filter{keys: newBloom(1000), through: 10, seenAt: time.Now().Add(time.Hour)}
	f.note(&Batch{From: 20, Through: 30})
	through, _ := f.lacks(&state.Settings{}, numbered(1), guarded)
	require.EqualValues(t, 10, through)
}

func TestAFilterAnswersOnlyWhileTheArchiveIsAsItKnowsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &filter{keys: newBloom(1000), through: 10}
		sure := func() bool { _, sure := f.lacks(&state.Settings{}, numbered(1), guarded); return sure }
		f.confirm(9, 0, time.Now())
		f.confirm(11, 0, time.Now())
		require.False(t, sure())
		f.confirm(10, 0, time.Now())
		time.Sleep(FilterTrust)
		require.True(t, sure())
		time.Sleep(time.Nanosecond)
		require.False(t, sure())
	})
}

func TestAFilterAnswersOnlyForTheIndexThatItWasListedFrom(t *testing.T) {
	f := &filter{through: 10}
	sure := func() bool { _, sure := f.lacks(&state.Settings{}, numbered(1), guarded); return sure }
	list := func(index Edition) {
		require.NoError(t, f.replace(func(state.Position) (*bloom, Edition, error) { return newBloom(1000), index, nil }))
	}
	later := time.Now().Add(time.Hour)
	f.confirm(10, 1, later)
	list(1)
	require.True(t, sure())
	f.confirm(10, 2, later.Add(time.Second))
	require.False(t, sure())
	f.confirm(10, 1, later) // This reply was overtaken.
	list(1)                 // This listing began before the rebuild.
	require.False(t, sure())
	require.False(t, f.serves())
	list(2)
	require.True(t, sure())
}

// keysOnly is an archive of the first rows that numbered gives.
type keysOnly struct {
	Archive
	rows, through int64
}

func (a keysOnly) End(context.Context) (int64, error) { return a.rows, nil }

func (a keysOnly) Lookup(context.Context, []record.ID, ...Twins) (Progress, []Row, error) {
	return Progress{Identity: "archive", CopiedThrough: a.through}, nil, nil
}

func (keysOnly) Edition(context.Context) (Edition, error) { return 0, nil }

func (a keysOnly) Keys(_ context.Context, last int64) iter.Seq2[[]KeyHash, error] {
	return func(yield func([]KeyHash, error) bool) {
		for n := 0; n < int(last) && yield([]KeyHash{hashOf(numbered(n))}, nil); n++ {
		}
	}
}

func builderOn(a keysOnly) filterBuilder {
	settings := &state.Settings{Archive: "archive"}
	return filterBuilder{newSource(a, func() *state.Settings { return settings }), a, slog.New(slog.DiscardHandler)}
}

func TestNoFilterIsBuiltFromAnArchiveThatWentBack(t *testing.T) {
	b := builderOn(keysOnly{rows: 3, through: 10})
	_, _, err := b.read(t.Context(), 10)
	require.NoError(t, err)
	_, _, err = b.read(t.Context(), 11)
	require.ErrorIs(t, err, ErrWentBack)
}

func TestWhenAFilterIsBuilt(t *testing.T) {
	for name, c := range map[string]struct {
		keys          *bloom
		rows, lookUps int64
		built         bool
	}{
		"at first":                {rows: 2 * keysPerLookUp, lookUps: 2, built: true},
		"when it is full":         {keys: newBloom(0), rows: 3, lookUps: 1, built: true},
		"not while it has room":   {keys: newBloom(1), rows: 3, lookUps: 1},
		"not for nobody":          {},
		"not for a few look-ups":  {rows: 2 * keysPerLookUp, lookUps: 1},
		"not for a large archive": {rows: maxFilteredKeys + 1, lookUps: maxFilteredKeys},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := &filter{keys: c.keys}
				f.asked.Store(c.lookUps)
				ctx, cancel := context.WithTimeout(t.Context(), 10*filterInterval)
				defer cancel()
				builderOn(keysOnly{rows: c.rows}).keep(ctx, f)
				require.Equal(t, c.built, f.keys != c.keys)
				for n := 0; c.built && n < int(c.rows); n++ {
					require.True(t, f.keys.mayHave(hashOf(numbered(n))))
				}
			})
		})
	}
}
