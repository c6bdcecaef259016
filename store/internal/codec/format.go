package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/idem/idem/store/record"
)

// FormatVersion is the format that this program writes.
const FormatVersion = 2

// formatWithoutChecksums is the only earlier one.
const formatWithoutChecksums = 1

// CheckFormat returns why this program can't read a format.
func CheckFormat(version int) error {
	if version > FormatVersion {
		return fmt.Errorf("%w: it has format %d and this idem knows up to %d: upgrade idem", record.ErrFormat, version, FormatVersion)
	}
	if version < formatWithoutChecksums {
		return fmt.Errorf("%w: it has no format version", record.ErrDamaged)
	}
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers the id, so that a sound value under the wrong id is noticed too.
func checksum(id record.ID, b []byte) uint32 {
	return crc32.Update(crc32.Checksum(id[:], castagnoli), castagnoli, b)
}

// newValue begins a value that has room for about size bytes of fields.
func newValue(size int) []byte { return append(make([]byte, 0, 1+size+crc32.Size), FormatVersion) }

// closeValue ends a value with its checksum.
func closeValue(id record.ID, b []byte) []byte {
	return binary.BigEndian.AppendUint32(b, checksum(id, b))
}

// openValue checks a value's format and checksum, and returns its fields.
func openValue(id record.ID, value []byte) ([]byte, error) {
	if len(value) == 0 {
		return nil, CheckFormat(0)
	}
	if value[0] == FormatVersion {
		if !sealed(id, value) {
			return nil, errChecksum
		}
		return value[1 : len(value)-sumLen], nil
	}
	// Damage to the first byte must not pass for another format.
	if sealed(id, append([]byte{FormatVersion}, value[1:]...)) {
		return nil, errChecksum
	}
	return value[1:], CheckFormat(int(value[0]))
}

const sumLen = crc32.Size

// sealed reports whether a value ends with the right checksum.
func sealed(id record.ID, value []byte) bool {
	end := len(value) - sumLen
	return end >= 1 && checksum(id, value[:end]) == binary.BigEndian.Uint32(value[end:])
}

var errChecksum = fmt.Errorf("%w: its checksum does not match", record.ErrDamaged)

// Value is a record or a log entry as it is stored, on its way between the tiers.
type Value struct {
	ID    record.ID
	IsLog bool
	Bytes []byte
}

// Current returns the value's bytes in the format that this program writes. It reads
// only those that have to change. A damaged one stays as it is, and gets no checksum.
func (v Value) Current() ([]byte, error) {
	if len(v.Bytes) == 0 || v.Bytes[0] != formatWithoutChecksums {
		return v.Bytes, nil
	}
	if errors.Is(v.Check(), record.ErrDamaged) {
		return v.Bytes, nil
	}
	if v.IsLog {
		e, err := DecodeEntry(v.ID, v.Bytes)
		return EncodeEntry(&e), err
	}
	r, err := DecodeRecord(v.ID, v.Bytes)
	if err != nil {
		return nil, err
	}
	return EncodeRecord(r), nil
}
