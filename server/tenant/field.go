package tenant

import (
	"fmt"
	"io"
	"net/http"

	"github.com/idem/idem/server/internal/bodyfield"
	"github.com/idem/idem/server/internal/fingerprint"
)

// maxAnswer bounds the JSON in which an auth service names the tenant.
const maxAnswer = 1 << 20

// answerField is where an auth service's JSON has the tenant.
type answerField struct {
	pointer string
	path    []string
}

func newAnswerField(pointer string) (*answerField, error) {
	path, err := fingerprint.Path(pointer)
	return &answerField{pointer, path}, err
}

// read takes a number by its digits, since a large id would not survive as a float.
func (f *answerField) read(answer io.ReadCloser) (string, error) {
	body, err := io.ReadAll(http.MaxBytesReader(nil, answer, maxAnswer))
	if err != nil {
		return "", fmt.Errorf("reading the auth service's answer: %w", err)
	}
	var names []string
	if err := bodyfield.OfJSON(fingerprint.TrimBOM(body))(f.path, func(v bodyfield.Value) error {
		if v.Scalar() {
			names = append(names, v.Text)
		}
		return nil
	}); err != nil {
		return "", fmt.Errorf("the auth service's answer is not JSON, so it has no %s: %w", f.pointer, err)
	}
	if len(names) != 1 {
		return "", unknown("the auth service's answer does not have one string or number at %s", f.pointer)
	}
	return names[0], nil
}
