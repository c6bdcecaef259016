package fingerprint

import (
	"bytes"
	"encoding/base64"
	"strings"
)

// IsJWT reports whether a MediaType is that of a JWT.
func IsJWT(media string) bool { return media == "application/jwt" || strings.HasSuffix(media, "+jwt") }

// JWTPayload returns the payload of a signed JWT in its compact form. It checks no signature,
// which is the handler's job. An encrypted JWT has five parts, and no payload that idem can read.
func JWTPayload(body []byte) (payload []byte, ok bool) {
	const signedParts = 3
	parts := bytes.SplitN(body, []byte("."), signedParts+1)
	if len(parts) != signedParts {
		return nil, false
	}
	payload, err := base64.RawURLEncoding.AppendDecode(nil, bytes.TrimRight(parts[1], "="))
	return payload, err == nil
}

// sumJWT leaves out the header and the signature, since a sender signs each retry anew, and
// perhaps with a newer key.
func sumJWT(body []byte, ignore [][]string) (digest, error) {
	payload, ok := JWTPayload(body)
	if !ok {
		return digest{}, errSyntax
	}
	return sumJSON(payload, ignore)
}
