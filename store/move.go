package store

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store/internal/tiers"
	"github.com/idem/idem/store/record"
)

// MoveProgress is how far the copy of an archive has come.
type MoveProgress = record.MoveProgress

// Move takes a store from its archive to another.
type Move struct {
	// From is the store's archive. To is empty when the move begins.
	From, To Archive
	// Progress, if set, is called before each pass over the archive and after each batch.
	Progress func(MoveProgress)
}

// CopyArchive begins a move, or goes on with one, and returns when m.To lacks only the latest
// records. The store runs on m.From meanwhile and afterwards, so the copy can be interrupted,
// repeated or given up. Its memory does not grow with the archive. It refuses a damaged archive.
// If the store has moved to m.To already, it does nothing and reports no progress.
func CopyArchive(ctx context.Context, client *clientv3.Client, m Move, cfg Config) error {
	pair, err := m.pair(client, cfg)
	if err != nil {
		return err
	}
	return tiers.CopyArchive(ctx, pair, m.To, m.Progress)
}

// FinishMove copies what has come since CopyArchive, and makes m.To the store's archive. Call it
// before Open with m.To. A process that still has m.From refuses new keys from then on.
//
// It reports false, and changes nothing, unless a move to m.To is under way. It can be
// interrupted: the store then has one archive or the other, and that one is whole.
func FinishMove(ctx context.Context, client *clientv3.Client, m Move, cfg Config) (moved bool, err error) {
	pair, err := m.pair(client, cfg)
	if err != nil {
		return false, err
	}
	return tiers.FinishMove(ctx, pair, m.To, m.Progress)
}

func (m Move) pair(client *clientv3.Client, cfg Config) (*tiers.Pair, error) {
	if m.From == nil || m.To == nil {
		return nil, fmt.Errorf("%w: a Move needs both From and To", ErrInvalid)
	}
	cfg.Replica = nil // It is a replica of one of the two, and the move reads only primaries.
	return newPair(client, m.From, cfg)
}
