package protocol

import (
	"encoding/json"

	"github.com/idem/idem/store/record"
)

// Labels is the JSON form in which others send record.Labels. A number counts by its digits.
// Anything else that is no string is left out, since no label is worth refusing a payment.
type Labels record.Labels

// UnmarshalJSON never fails.
func (l *Labels) UnmarshalJSON(data []byte) error {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(data, &members) // What is no object has no labels.
	given := record.Labels{}
	for name, raw := range members {
		var text string
		var number json.Number
		if json.Unmarshal(raw, &text) != nil && json.Unmarshal(raw, &number) == nil {
			text = number.String()
		}
		given[name] = text
	}
	*l = Labels(record.Labels(nil).With(given))
	return nil
}
