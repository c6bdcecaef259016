package admin

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/idem/idem/server/internal/bearer"
)

// minTokenLength puts guessing out of reach, so failures need no rate limit.
const minTokenLength = 16

// Role is what a token allows.
type Role string

// The roles.
const (
	// Viewer sees no response body or header, and changes nothing.
	Viewer Role = "viewer"
	// Operator also sees responses and settles dead letters.
	Operator Role = "operator"
)

// user is who a token belongs to. Verdicts record the name.
type user struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
}

// Tokens are the credentials that the console accepts.
type Tokens struct {
	table *bearer.Table[user]
}

// NoTokens turns the console on for sign-in links alone.
func NoTokens() *Tokens { return &Tokens{table: &bearer.Table[user]{}} }

// LoadTokens reads a file whose lines are "TOKEN NAME ROLE". Blank lines and lines
// that start with # are skipped.
func LoadTokens(path string) (*Tokens, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("admin tokens: %w", err)
	}
	table, err := bearer.Parse(string(text), parseUser)
	if err != nil {
		return nil, fmt.Errorf("admin tokens %s: %w", path, err)
	}
	return &Tokens{table: table}, nil
}

// parseUser quotes no field in an error: in a line out of order, it may be the token.
func parseUser(token string, fields []string) (user, error) {
	var who user
	if len(fields) == 2 {
		who = user{Name: fields[0], Role: Role(strings.ToLower(fields[1]))}
	}
	switch {
	case who.Role != Viewer && who.Role != Operator:
		return user{}, errors.New("write TOKEN NAME ROLE, where the role is viewer or operator")
	case len(token) < minTokenLength:
		return user{}, fmt.Errorf("the token, which comes first, needs %d characters or more: make one with `openssl rand -hex 24`", minTokenLength)
	}
	return who, nil
}
