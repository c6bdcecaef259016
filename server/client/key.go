// Package client is the caller's half of idempotency: keys that survive a crash,
// and an http.RoundTripper that retries with the same key. It works with any
// server that follows idem's HTTP contract, and links no etcd.
package client

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"

	"github.com/idem/idem/store/protocol"
)

// KeyHeader is the request header that carries the key.
const KeyHeader = protocol.HeaderKey

// DeriveKey returns the key of one payment, computed from data that the caller
// already stores, so that it is the same after a crash. Raise attempt only after
// an answer whose OutcomeOf is Failed: another card is then another payment.
//
// The key is SHA-256, in hex, of "idem-key-v1", user and cart, each preceded by
// its length, and then attempt. Numbers are 8 bytes, big-endian. That never changes.
func DeriveKey(user, cart string, attempt uint64) string {
	var input []byte
	for _, part := range [...]string{"idem-key-v1", user, cart} {
		input = binary.BigEndian.AppendUint64(input, uint64(len(part)))
		input = append(input, part...)
	}
	sum := sha256.Sum256(binary.BigEndian.AppendUint64(input, attempt))
	return hex.EncodeToString(sum[:])
}

// NewKey returns a random key. Store it before the first send: see OpenKeyFile.
func NewKey() string { return rand.Text() }
