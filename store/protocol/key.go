package protocol

import (
	"fmt"
	"strings"
)

const maxKeyLength = 255

// CheckKey returns a *Problem unless key has 1 to 255 printable ASCII characters.
func CheckKey(key string) error {
	switch {
	case strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }):
		return KeyProblem("The key has a character that is not printable ASCII.")
	case key == "" || len(key) > maxKeyLength:
		return KeyProblem(fmt.Sprintf("The key has %d characters.", len(key)))
	}
	return nil
}

// KeyProblem returns the *Problem for a key, with a sentence on its fault.
func KeyProblem(cause string) error {
	p := NewProblem(InvalidKey, "")
	p.Detail = cause + " " + p.Detail
	return p
}
