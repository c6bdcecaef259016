package protocol

import (
	"fmt"
	"strings"
	"unicode"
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

// The least length of a random key that holds no UUID, and of the run of letters and digits in it.
const (
	randomKeyLength = 24
	randomRunLength = 16
)

// uuidShape has an x for each hex digit of a UUID.
const uuidShape = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"

// RandomKey reports whether two callers can't have chosen a key by chance, and nobody can
// guess it. It is if it holds a UUID, or has at least 24 characters, with 16 letters and
// digits in a row and a digit among those.
func RandomKey(key string) bool {
	if len(key) < randomKeyLength {
		return false
	}
	for i := 0; i+len(uuidShape) <= len(key); i++ {
		if startsWithUUID(key[i:]) {
			return true
		}
	}
	for run := range strings.FieldsFuncSeq(key, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		if len(run) >= randomRunLength && strings.ContainsFunc(run, unicode.IsDigit) {
			return true
		}
	}
	return false
}

func startsWithUUID(text string) bool {
	for i, shape := range uuidShape {
		if shape == '-' && text[i] != '-' || shape != '-' && !unicode.Is(unicode.ASCII_Hex_Digit, rune(text[i])) {
			return false
		}
	}
	return true
}
