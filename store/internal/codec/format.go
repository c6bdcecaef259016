package codec

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/idem/idem/store/record"
)

// FormatVersion is the format that this program writes.
const FormatVersion = 2

// formatWithoutChecksums is the only earlier one.
const formatWithoutChecksums = 1

// checkFormat returns why this program can't read a format.
func checkFormat(version int) error {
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
		return nil, checkFormat(0)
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
	return value[1:], checkFormat(int(value[0]))
}

const sumLen = crc32.Size

// sealed reports whether a value ends with the right checksum.
func sealed(id record.ID, value []byte) bool {
	end := len(value) - sumLen
	return end >= 1 && checksum(id, value[:end]) == binary.BigEndian.Uint32(value[end:])
}

var errChecksum = fmt.Errorf("%w: its checksum does not match", record.ErrDamaged)

// CheckSum checks the format and the checksum of any kind of value.
func CheckSum(id record.ID, value []byte) error {
	_, err := openValue(id, value)
	return err
}

// Summed reports whether a value claims a format that has a checksum.
func Summed(value []byte) bool { return len(value) == 0 || value[0] != formatWithoutChecksums }
