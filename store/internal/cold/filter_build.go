package cold

import (
	"context"
	"iter"
	"log/slog"
	"time"

	"github.com/idem/idem/store/internal/retry"
	"github.com/idem/idem/store/internal/state"
)

const (
	// A filter has room for half as many keys again as the archive has, and spareKeys more.
	spareKeys = 1 << 20
	// maxFilteredKeys keeps a filter near 150 MB at most. A larger archive goes without one.
	maxFilteredKeys = 40_000_000
	// keysPerLookUp is how many keys it is worth reading for each look-up that a filter might have
	// spared. So a quiet process with a large archive seldom reads them.
	keysPerLookUp = 256
	// filterInterval is how often to ask whether a filter should be built.
	filterInterval = 250 * time.Millisecond
	// afterFailure is the pause after a build that has failed, perhaps on damage that is still there.
	afterFailure = time.Hour
)

// Edition tells an index from the one that it replaced, which may have hidden rows.
type Edition int64

// KeyLister is an Archive that can list its keys faster than its rows. It is only asked if it has a Dir.
type KeyLister interface {
	// Edition changes in the transaction of each Reindex, by any process, and perhaps at other times.
	Edition(ctx context.Context) (Edition, error)
	// Keys streams the rows' keys in pages. Unless it is sure to have given all that are numbered up
	// to last, it ends in an error.
	Keys(ctx context.Context, last int64) iter.Seq2[[]KeyHash, error]
}

// Filter does nothing for an archive on a server. Most processes that use one are not the mover,
// and its keys would have to cross the network.
func (d *database) Filter(settings *state.Settings, through state.Position, log *slog.Logger) (keep func(context.Context)) {
	lister, ok := d.primary.archive.(KeyLister)
	if !ok || d.primary.archive.Dir() == "" {
		return func(context.Context) {}
	}
	f := &filter{version: settings.Version, through: through}
	d.filter.Store(f)
	return func(ctx context.Context) {
		defer d.filter.CompareAndSwap(f, nil)
		filterBuilder{d.primary, lister, log}.keep(ctx, f)
	}
}

// confirmFilter tells the filter, if there is one, what the archive was like at a time or after it.
// One that is not told stops answering by itself.
func (d *database) confirmFilter(ctx context.Context, through state.Position, at time.Time) {
	f := d.filter.Load()
	if f == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if index, err := d.primary.archive.(KeyLister).Edition(ctx); err == nil {
		f.confirm(through, index, at)
	}
}

// filterBuilder fills a filter from an archive.
type filterBuilder struct {
	*source
	lister KeyLister
	log    *slog.Logger
}

// keep builds the filter when that is worth it, and again when it no longer serves, until ctx ends.
func (b filterBuilder) keep(ctx context.Context, f *filter) {
	for pause := filterInterval; retry.Sleep(ctx, pause); {
		if pause = filterInterval; f.serves() || f.asked.Load() == 0 {
			continue
		}
		rows, err := b.archive.End(ctx)
		if rows > maxFilteredKeys {
			return
		}
		if err != nil || rows > keysPerLookUp*f.asked.Load() {
			continue
		}
		began := time.Now()
		err = f.replace(func(through state.Position) (*bloom, Edition, error) { return b.read(ctx, through) })
		f.asked.Store(0)
		if err == nil {
			b.log.Debug("the archive's keys are in memory", "keys", rows, "took", time.Since(began))
		} else if pause = afterFailure; ctx.Err() == nil {
			b.log.Warn("cannot read the archive's keys into memory, so new keys are slower", "error", err)
		}
	}
}

// read returns the keys of an archive, which has to reach through, and the index that it had before
// the first of them was read.
func (b filterBuilder) read(ctx context.Context, through state.Position) (*bloom, Edition, error) {
	if err := b.reaches(ctx, through); err != nil {
		return nil, 0, err
	}
	index, err := b.lister.Edition(ctx)
	if err != nil {
		return nil, 0, err
	}
	last, err := b.archive.End(ctx)
	if err != nil {
		return nil, 0, err
	}
	set := newBloom(last + last/2 + spareKeys)
	for keys, err := range b.lister.Keys(ctx, last) {
		if err != nil {
			return nil, 0, err
		}
		for _, key := range keys {
			set.add(key)
		}
	}
	return set, index, b.reaches(ctx, through)
}

func (b filterBuilder) reaches(ctx context.Context, through state.Position) error {
	progress, _, err := b.snapshot(ctx, nil, bulkTimeout)
	if err == nil && progress.Through() < through {
		return ErrWentBack
	}
	return err
}
