package api

import (
	"slices"
	"strings"
	"unicode"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// placeholders are what languages print for a value that was never set, once folded.
var placeholders = []string{"", "undefined", "null", "none", "nil", "objectobject", "objectpromise", strings.Repeat("0", 32)}

// checkUnshared refuses an attempt token that a second run would obviously send too. A
// claim with the holder's token is taken for a repeat and granted again, so both runs
// would do the work. Only claims are checked: one that exists must be able to finish.
func checkUnshared(c claim, bearerToken string) error {
	token, shared := fold(c.token), ""
	switch {
	case slices.Contains(placeholders, token):
		shared = "a placeholder for a missing value"
	case token == fold(c.Key):
		shared = "the key"
	case token == store.NewID(c.Tenant, c.Endpoint, c.Key).String():
		shared = "the record's id"
	case token == fold(c.Endpoint):
		shared = "the endpoint"
	case token == fold(c.Tenant):
		shared = "the tenant"
	case token == fold(bearerToken):
		shared = "the bearer token"
	default:
		return nil
	}
	return protocol.Problemf(protocol.InvalidPayload,
		"The token is %s, so two runs would share it, and both would do the work. Keep the key, and send a random token for each run.", shared)
}

// fold keeps only a text's letters and digits, in lower case.
func fold(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, text)
}
