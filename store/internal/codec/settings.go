package codec

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// features are the entries of state.Settings.Features that this program understands.
var features = []string{}

// checksumMember is the member of the settings' JSON that covers all the others.
const checksumMember = "checksum"

// members is a JSON object, taken apart.
type members map[string]json.RawMessage

func membersOf(s *state.Settings) members {
	value, _ := json.Marshal(s) // Strings, numbers, booleans and times can't fail.
	var m members
	_ = json.Unmarshal(value, &m)
	return m
}

// encode writes the members in the order of their names, with no spaces.
func (m members) encode() []byte {
	value, _ := json.Marshal(m) // Each member has been parsed.
	return value
}

func (m members) checksum() json.RawMessage {
	return fmt.Appendf(nil, `"%08x"`, checksum(record.ID{}, m.encode()))
}

// EncodeSettings gives the settings their stored form. It is JSON in every format, so
// that any version of idem can tell which format a store has.
func EncodeSettings(s *state.Settings) []byte {
	m := membersOf(s)
	for name, value := range s.Unknown {
		if m[name] == nil {
			m[name] = value
		}
	}
	if s.Format > formatWithoutChecksums {
		m[checksumMember] = m.checksum()
	}
	return m.encode()
}

// vetted is the latest value that DecodeSettings accepted and knew every member of. Settings are
// read far more often than they change, and vetting them costs several times as much as parsing.
var vetted atomic.Pointer[string]

// DecodeSettings reads the settings, and refuses a store that this program can't use.
func DecodeSettings(value []byte) (*state.Settings, error) {
	if last := vetted.Load(); last != nil && *last == string(value) {
		s := &state.Settings{}
		return s, json.Unmarshal(value, s)
	}
	s, err := decodeSettings(value)
	if err != nil {
		return nil, fmt.Errorf("the store's settings: %w", err)
	}
	if s.Unknown == nil {
		vetted.Store(new(string(value)))
	}
	return s, nil
}

func decodeSettings(value []byte) (*state.Settings, error) {
	var head struct{ Format int }
	if err := json.Unmarshal(value, &head); err != nil {
		return nil, fmt.Errorf("%w: %w", record.ErrDamaged, err)
	}
	if err := checkFormat(head.Format); err != nil {
		return nil, err
	}
	var m members
	_ = json.Unmarshal(value, &m) // It is an object, since it has a format.
	stored := m[checksumMember]
	delete(m, checksumMember)
	if (stored != nil || head.Format > formatWithoutChecksums) && !slices.Equal(stored, m.checksum()) {
		return nil, errChecksum
	}
	s := &state.Settings{}
	if err := json.Unmarshal(value, s); err != nil {
		return nil, fmt.Errorf("%w: %w", record.ErrDamaged, err)
	}
	for _, feature := range s.Features {
		if !slices.Contains(features, feature) {
			return nil, fmt.Errorf("%w: it uses the feature %q, which this idem does not know: upgrade idem", record.ErrFormat, feature)
		}
	}
	known := membersOf(s)
	maps.DeleteFunc(m, func(name string, _ json.RawMessage) bool { return known[name] != nil })
	for name, value := range m {
		if s.Unknown == nil {
			s.Unknown = map[string][]byte{}
		}
		s.Unknown[name] = value
	}
	return s, nil
}
