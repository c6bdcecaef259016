// Package codec turns records, log entries and settings into the bytes that are stored,
// and back. It also encrypts responses. docs/storage.md describes the format.
package codec

import (
	"fmt"

	"github.com/idem/idem/store/record"
)

// FormatVersion is the version of everything that the store writes to etcd. It
// is the first byte of each value, and the rest is in protobuf's wire format.
const FormatVersion = 1

// CheckFormat returns why this program can't read a format.
func CheckFormat(version int) error {
	if version > FormatVersion {
		return fmt.Errorf("%w: it has format %d and this idem knows up to %d: upgrade idem", record.ErrFormat, version, FormatVersion)
	}
	if version < 1 {
		return fmt.Errorf("%w: it has no format version", record.ErrFormat)
	}
	return nil
}

// versioned checks a value's first byte and returns the rest.
func versioned(value []byte) ([]byte, error) {
	if len(value) == 0 {
		return nil, CheckFormat(0)
	}
	return value[1:], CheckFormat(int(value[0]))
}

// Value is a finished record or a log entry as it is stored, on its way between the tiers.
type Value struct {
	ID    record.ID
	IsLog bool
	Bytes []byte
}
