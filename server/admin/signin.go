package admin

import (
	"crypto/rand"
	"crypto/sha256"
	"net/http"
	"strings"
	"sync"
	"time"
)

const (
	linkLifetime   = 12 * time.Hour
	maxSignInBytes = 1 << 10
)

// SignInLink returns a link to the console at base, such as "http://127.0.0.1:8081",
// that signs one browser in to this process. It works once, within 12 hours, so a
// copy in a log or in history is worthless after that. Its code is in the fragment,
// which browsers send to no server or proxy. The console must be on.
func (h *Handler) SignInLink(base, name string, role Role) string {
	return strings.TrimSuffix(base, "/") + "/#sign-in=" + h.links.issue(user{Name: name, Role: role})
}

type signedIn struct {
	Token string `json:"token"`
}

func (h *Handler) signIn(r *http.Request) (signedIn, error) {
	var link struct {
		Code string `json:"code"`
	}
	if err := readJSON(r, maxSignInBytes, &link); err != nil {
		return signedIn{}, err
	}
	token, ok := h.links.redeem(link.Code)
	if !ok {
		return signedIn{}, refuse(http.StatusUnauthorized, "That sign-in link has been used or has expired. Start idem again for a new one, or enter a token.")
	}
	return signedIn{token}, nil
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
