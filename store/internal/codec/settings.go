package codec

import (
	"encoding/json"
	"fmt"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// EncodeSettings gives the settings their stored form.
func EncodeSettings(s *state.Settings) []byte {
	value, _ := json.Marshal(s) // Strings, numbers, booleans and times can't fail.
	return value
}

// DecodeSettings reads the settings, and refuses a store that this program can't use.
func DecodeSettings(value []byte) (*state.Settings, error) {
	s := &state.Settings{}
	if err := json.Unmarshal(value, s); err != nil {
		return nil, fmt.Errorf("%w: the store's meta key: %w", record.ErrFormat, err)
	}
	if err := CheckFormat(s.Format); err != nil {
		return nil, fmt.Errorf("the store: %w", err)
	}
	return s, nil
}
