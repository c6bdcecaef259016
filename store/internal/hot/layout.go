package hot

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/internal/txn"
	"github.com/idem/idem/store/record"
)

// layout has the etcd keys and key prefixes of one namespace.
type layout struct {
	root string
	// Records, by id in hex. Log keys go on with /<fence>/<kind>.
	open, done, log string
	// letters has the dead letters, so that what reads the running work under open never
	// meets them. Its name sorts after the range that Outbox.Follow watches. Format 1 kept
	// them under open, where they are found until the marker has moved them.
	letters string
	// steps has a flow's input by id, and its steps by id and name. suspended is touched when a
	// flow is left for a resumer.
	steps, suspended string
	// labels has an empty key by label and id, until the archive's index has that. events has
	// those that the app has yet to be told of, by time and id. Both sort after all that is watched.
	labels, events string
	// The only leased keys.
	owners, elections, readers, timers string
	// The keys of state.Marks.
	meta, horizon, copying string
	// clocks has state.Clocks.
	clocks string
	// census has state.Census. usage has lists of state.Usage: the census's, and one on each
	// process's lease.
	census, usage string
	// touched is what Marks.Touch writes.
	touched string
}

// allStores is what every namespace's keys start with.
const allStores = "/idem/"

// Prefix is the etcd key prefix of a namespace. The store touches nothing else.
func Prefix(namespace string) string { return allStores + namespace + "/" }

func newLayout(namespace string) layout {
	root := Prefix(namespace)
	return layout{
		root: root, open: root + "open/", done: root + "done/", log: root + "log/", letters: root + "unsettled/",
		steps: root + "steps/", suspended: root + "suspended", timers: root + "timers/",
		census: root + "census", usage: root + "usage/",
		labels: root + "with-label/", events: root + "webhooks/",
		owners: root + "owners/", elections: root + "elections/", readers: root + "readers/",
		horizon: root + "horizon", copying: root + "copying", meta: root + "meta", clocks: root + "clocks", touched: root + "doubts",
	}
}

func recordKey(prefix string, id record.ID) string {
	var digits [2 * len(id)]byte
	hex.Encode(digits[:], id[:])
	return prefix + string(digits[:])
}

// amongLetters is set in the version of a record that was read under letters. A write
// names the version that it was decided on, and so also says which key to compare.
const amongLetters state.Version = 1 << 62

// placeOf returns the prefix and the mod revision of an open record's version.
func (l *layout) placeOf(v state.Version) (prefix string, revision state.Version) {
	if v > amongLetters {
		return l.letters, v - amongLetters
	}
	return l.open, v
}

func (l *layout) logKey(e *state.Entry) string {
	return fmt.Sprintf("%s/%s/%s", recordKey(l.log, e.Attempt.ID), encodeNumber(e.Attempt.Fence), e.Kind)
}

// idOf reads the id from a key under open/, unsettled/, done/ or log/.
func (l *layout) idOf(key []byte) (record.ID, error) {
	_, rest, _ := strings.Cut(strings.TrimPrefix(string(key), l.root), "/")
	digits, _, _ := strings.Cut(rest, "/")
	id, err := record.ParseID(digits)
	if err != nil {
		return id, fmt.Errorf("%w: etcd key %q has no record id", record.ErrDamaged, key)
	}
	return id, nil
}

func hasPrefix(key []byte, prefix string) bool {
	return len(key) >= len(prefix) && string(key[:len(prefix)]) == prefix
}

// encodeNumber has a fixed width, so that etcd's byte order is numeric order.
func encodeNumber[T ~int64](n T) string { return fmt.Sprintf("%019d", n) }

func decodeNumber[T ~int64](kv *mvccpb.KeyValue) (T, error) {
	n, err := strconv.ParseInt(string(kv.GetValue()), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%w: one of the store's marks in etcd is missing or unreadable", record.ErrDamaged)
	}
	return T(n), nil
}

// etcd has no <= or >=, so these two compare with the neighbouring number.

func atMost(key string, p state.Position) txn.Cmp {
	return txn.Below(key, encodeNumber(p+1))
}

// For 0 the neighbour starts with "-", which sorts before every digit.
func atLeast(key string, p state.Position) txn.Cmp {
	return txn.Above(key, encodeNumber(p-1))
}

// unchanged holds if key is at this version, which is etcd's mod revision.
func unchanged(key string, version state.Version) txn.Cmp {
	return txn.ModifiedAt(key, int64(version))
}
