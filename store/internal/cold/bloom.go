package cold

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
)

// A bloom that holds as many keys as it was made for takes 4% to 8% of the others for its own.
const (
	bitsPerKey  = 20
	bitsPerHalf = 5
)

// bloom is a set of keys that may claim to have one that it lacks, and never the reverse.
//
// It stores the two halves of a key apart, and has a key if it has either. So a key is still
// found if one byte of it was damaged before it was added.
type bloom struct {
	// Each half sets bits in one word, so that it costs one read of memory.
	words []uint64
	// seed keeps callers from choosing keys that crowd a word.
	seed        maphash.Seed
	keys, limit int64
}

func newBloom(limit int64) *bloom {
	return &bloom{words: make([]uint64, 1+limit*bitsPerKey/64), seed: maphash.MakeSeed(), limit: limit}
}

// place returns the word and the bits for half 0 or 1 of a key.
func (b *bloom) place(key KeyHash, half int) (word *uint64, mask uint64) {
	hash := maphash.Comparable(b.seed, uint64(binary.BigEndian.Uint32(key[4*half:]))<<1|uint64(half))
	for i := range bitsPerHalf {
		mask |= 1 << (hash >> (6 * i) & 63)
	}
	index, _ := bits.Mul64(hash, uint64(len(b.words)))
	return &b.words[index], mask
}

func (b *bloom) add(key KeyHash) {
	for half := range 2 {
		word, mask := b.place(key, half)
		*word |= mask
	}
	b.keys++
}

func (b *bloom) mayHave(key KeyHash) bool {
	for half := range 2 {
		if word, mask := b.place(key, half); *word&mask == mask {
			return true
		}
	}
	return false
}

func (b *bloom) full() bool { return b.keys >= b.limit }
