package fingerprint

import (
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Fields is a set of JSON and form fields to leave out. A nil set is empty.
type Fields struct {
	paths [][]string
	form  map[string]bool

	outsideJWT bool
}

// AnyStep stands for every member of an object and every element of an array.
const AnyStep = "*"

// NewFields reads names as Path does. In a form, "/a/b" names the field "a[b]".
func NewFields(names []string) (*Fields, error) {
	f := &Fields{form: map[string]bool{}}
	for _, name := range names {
		path, err := Path(name)
		if err != nil {
			return nil, err
		}
		f.paths = append(f.paths, path)
		f.form[FormName(path)] = true
	}
	return f, nil
}

// OutsideJWT returns the fields as format 1 had them, in which a JWT counted by its bytes.
func (f *Fields) OutsideJWT() *Fields { return &Fields{paths: f.paths, form: f.form, outsideJWT: true} }

// FormName is the name that a form gives to the field at a path: a[b] for /a/b.
func FormName(path []string) string {
	var name strings.Builder
	for i, step := range path {
		if i > 0 {
			step = "[" + step + "]"
		}
		name.WriteString(step)
	}
	return name.String()
}

// Path splits a JSON Pointer into its steps. A name with no leading slash is one
// top-level field.
func Path(name string) ([]string, error) {
	pointer := jsontext.Pointer(name)
	switch {
	case name != "" && !strings.HasPrefix(name, "/"):
		return []string{name}, nil
	case len(name) < 2 || !pointer.IsValid():
		return nil, fmt.Errorf("%q is neither a field's name nor a JSON Pointer such as /metadata/sent_at", name)
	}
	return slices.Collect(pointer.Tokens()), nil
}

func (f *Fields) json() [][]string {
	if f == nil {
		return nil
	}
	return f.paths
}

func (f *Fields) hasForm(name string) bool { return f != nil && f.form[name] }

// Within returns the fields inside one field, or reports that the whole of it is left out.
func (f *Fields) Within(name string) (inner *Fields, whole bool) {
	rest, whole := descend(f.json(), []byte(name))
	if rest == nil {
		return nil, whole
	}
	return &Fields{paths: rest}, false
}

// descend follows paths by one step. It returns the rest of those that go on, and
// whether one ends there.
func descend(paths [][]string, step []byte) (rest [][]string, ends bool) {
	for _, path := range paths {
		switch {
		case path[0] != AnyStep && path[0] != string(step):
		case len(path) == 1:
			return nil, true
		default:
			rest = append(rest, path[1:])
		}
	}
	return rest, false
}
