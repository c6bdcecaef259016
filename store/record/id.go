package record

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
)

// keyPrefixLen is how many leading bytes of an ID depend on the key alone.
const keyPrefixLen = 8

// ID names the record of one scope: a tenant, an endpoint and a key. It is part
// of the stored format, and the same on every host.
type ID [32]byte

// NewID returns 8 bytes of SHA-256(key) followed by 24 bytes of SHA-256 over the
// length-prefixed scope, so that a bare key finds its records by prefix.
func NewID(tenant, endpoint, key string) ID {
	scope := make([]byte, 0, 256)
	for _, part := range [...]string{tenant, endpoint, key} {
		scope = binary.BigEndian.AppendUint64(scope, uint64(len(part)))
		scope = append(scope, part...)
	}
	sum := sha256.Sum256(scope)
	var id ID
	copy(id[:], KeyPrefix(key))
	copy(id[keyPrefixLen:], sum[:])
	return id
}

// KeyPrefix returns the leading bytes that the ids of a key share, whatever their scope.
func KeyPrefix(key string) []byte {
	sum := sha256.Sum256([]byte(key))
	return sum[:keyPrefixLen]
}

// KeyPrefix returns the part of the id that depends on its key alone.
func (id ID) KeyPrefix() []byte { return id[:keyPrefixLen] }

// ParseID reads the 64 hex digits that String writes.
func ParseID(s string) (ID, error) {
	raw, err := hex.DecodeString(s)
	if err != nil || len(raw) != len(ID{}) {
		return ID{}, fmt.Errorf("%w: %q is not a record id, which has 64 hex digits", ErrInvalid, s)
	}
	return ID(raw), nil
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText writes the id in hex.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText reads the id from hex.
func (id *ID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseID(string(text))
	return err
}

// Fingerprint is a SHA-256 digest of what a request asks for. A key that comes
// back with another fingerprint is refused with ErrMismatch.
type Fingerprint [32]byte

// AnyFingerprint stands for every fingerprint, in a search for twins or from Scoped.Fingerprint.
// No request has it, and the archive's queries know it by its bytes.
var AnyFingerprint = Fingerprint(bytes.Repeat([]byte{0xff}, len(Fingerprint{})))

// Covers reports whether a search for f finds other.
func (f Fingerprint) Covers(other Fingerprint) bool { return f == other || f == AnyFingerprint }

func (f Fingerprint) String() string { return hex.EncodeToString(f[:]) }

// MarshalText writes the fingerprint in hex.
func (f Fingerprint) MarshalText() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalText reads the fingerprint from hex.
func (f *Fingerprint) UnmarshalText(text []byte) error { return (*ID)(f).UnmarshalText(text) }
