package codec

import (
	"errors"
	"fmt"

	"github.com/idem/idem/store/record"
)

// Value is a record or a log entry as it is stored, on its way between the tiers.
type Value struct {
	ID    record.ID
	IsLog bool
	Bytes []byte
}

// Check returns why a value can't be read.
func (v Value) Check() error {
	if v.IsLog {
		_, err := DecodeEntry(v.ID, v.Bytes)
		return err
	}
	_, err := DecodeRecord(v.ID, v.Bytes)
	if err == nil && !Summed(v.Bytes) && ScopeID(v.Bytes) != v.ID {
		return fmt.Errorf("record %s: %w: its scope does not give its id", v.ID, record.ErrDamaged)
	}
	return err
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
