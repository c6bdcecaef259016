package api

import (
	"errors"
	"fmt"
	"net/http"
	"os"

	"github.com/idem/idem/server/internal/bearer"
	"github.com/idem/idem/server/tenant"
	"github.com/idem/idem/store/protocol"
)

// anyTenant is the grant of a token whose requests name their own tenant.
const anyTenant grant = "*"

// grant is the tenant that a bearer token acts for, or anyTenant.
type grant string

// Tokens are the bearer tokens that may call the API.
type Tokens struct{ table *bearer.Table[grant] }

// LoadTokens reads a file in the form that ParseTokens takes.
func LoadTokens(path string) (*Tokens, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the API tokens: %w", err)
	}
	tokens, err := ParseTokens(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return tokens, nil
}

// ParseTokens reads lines of "TOKEN TENANT". The tenant * lets each request name
// one. Blank lines and lines that start with # are skipped.
func ParseTokens(text string) (*Tokens, error) {
	table, err := bearer.Parse(text, func(_ string, fields []string) (grant, error) {
		if len(fields) != 1 {
			return "", errors.New("write a token, a space, and its tenant or *")
		}
		return grant(fields[0]), tenant.CheckPlain(fields[0])
	})
	if err != nil {
		return nil, err
	}
	return &Tokens{table}, nil
}

func (t *Tokens) authenticate(r *http.Request) (grant, error) {
	granted, ok := t.table.Lookup(bearer.Token(r))
	if !ok {
		return "", protocol.NewProblem(protocol.UnknownTenant, "Send one of the key API's tokens, as Authorization: Bearer TOKEN.")
	}
	return granted, nil
}

// narrow returns the grant for a request that names a tenant, or "" for none.
func (g grant) narrow(named string) (grant, error) {
	switch {
	case named == "" || grant(named) == g:
		return g, nil
	case g != anyTenant:
		return "", protocol.NewProblem(protocol.UnknownTenant, "This token is for another tenant. Leave tenant out of the request.")
	}
	if err := tenant.CheckPlain(named); err != nil {
		return "", protocol.Problemf(protocol.UnknownTenant, "Name another tenant: %v.", err)
	}
	return grant(named), nil
}

// covers reports whether g may touch a record of the given tenant. Even anyTenant
// covers only those that it could name, and so no receipt, whose tenant is gone.
func (g grant) covers(owner string) bool {
	if g == anyTenant {
		return tenant.CheckPlain(owner) == nil
	}
	return string(g) == owner
}
