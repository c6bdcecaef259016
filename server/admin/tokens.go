package admin

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/idem/idem/server/internal/bearer"
)

const (
	// minTokenLength puts guessing out of reach, so failures need no rate limit.
	minTokenLength = 16
	linkLifetime   = 12 * time.Hour
)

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

// SignInLink returns a link to the console at base, such as "http://127.0.0.1:8081",
// that signs one browser in to this process. It works once, within 12 hours, so a
// copy in a log or in history is worthless after that. Its code is in the fragment,
// which browsers send to no server or proxy. The console must be on.
func (h *Handler) SignInLink(base, name string, role Role) string {
	return strings.TrimSuffix(base, "/") + "/#sign-in=" + h.links.issue(user{Name: name, Role: role})
}

// links holds sign-in codes, and the tokens that they were exchanged for. Both are
// found by digest, so the time that a look-up takes tells nothing of them.
type links struct {
	mu     sync.Mutex
	codes  map[[sha256.Size]byte]invitation
	tokens map[[sha256.Size]byte]user
}

type invitation struct {
	user    user
	expires time.Time
}

func (l *links) issue(to user) (code string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.codes == nil {
		l.codes, l.tokens = map[[sha256.Size]byte]invitation{}, map[[sha256.Size]byte]user{}
	}
	code = rand.Text()
	l.codes[sha256.Sum256([]byte(code))] = invitation{to, time.Now().Add(linkLifetime)}
	return code
}

func (l *links) redeem(code string) (token string, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	digest := sha256.Sum256([]byte(code))
	invited, ok := l.codes[digest]
	delete(l.codes, digest)
	if !ok || time.Now().After(invited.expires) {
		return "", false
	}
	token = rand.Text()
	l.tokens[sha256.Sum256([]byte(token))] = invited.user
	return token, true
}

func (l *links) lookup(token string) (user, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	who, ok := l.tokens[sha256.Sum256([]byte(token))]
	return who, ok
}
