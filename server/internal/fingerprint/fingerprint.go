// Package fingerprint digests what a request asks for, so that two spellings of
// one request agree and two different requests never do.
//
// Fingerprints are stored for ever, so every byte that this package hashes is
// part of the stored format. A change would turn retries into mismatches.
package fingerprint

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"runtime"
	"strings"
)

// Limits on the structure of a body or a query.
const (
	MaxDepth          = 512       // nested JSON arrays and objects
	maxMembers        = 1_000_000 // JSON members in one body
	maxExponentDigits = 9         // in a JSON number, leading zeros aside
	maxFields         = 100_000   // in a form or a query
	maxParts          = 10_000    // in a multipart body
)

// ErrLimit is wrapped by every error of this package. The text names the limit
// and quotes nothing from the request.
var ErrLimit = errors.New("over a limit")

// errSyntax makes the input count by its bytes.
var errSyntax = errors.New("does not parse")

// A digest starts with its kind, so that no canonical form equals some raw body.
const (
	kindBytes     = 'b'
	kindEncoded   = 'z'
	kindJSON      = 'j'
	kindForm      = 'f'
	kindMultipart = 'm'
	kindJWT       = 't'
)

type digest = [sha256.Size]byte

// Request is the part of an HTTP request that counts.
type Request struct {
	Query       string // without the "?"
	ContentType string
	Body        []byte // decompressed, unless Encoded
	// Encoded tells that Body is still in a content coding, and so counts by its bytes.
	Encoded bool
	Ignore  *Fields // may be nil
	// Message is set if Body is the canonical encoding of an RPC's message.
	Message Message
}

// Message is a request's body that is an RPC's decoded message. It reads as the message's
// canonical encoding, in which the fields have no names, so it looks names up itself.
type Message interface {
	// Without returns the encoding without some fields.
	Without(*Fields) ([]byte, error)
	// Scalars returns, as JSON, the fields that could hold a key or a label.
	Scalars() ([]byte, error)
}

// A body of tiny members takes several times its size to parse, so large ones take
// turns. Parsing never blocks, so a turn is short.
var largeParses = make(chan struct{}, min(runtime.GOMAXPROCS(0), maxLargeParses))

const maxLargeParses = 4

// Sum returns the fingerprint of a request.
func Sum(r Request) ([sha256.Size]byte, error) {
	if len(r.Body) > maxSmallBody {
		largeParses <- struct{}{}
		defer func() { <-largeParses }()
	}
	media := MediaType(r.ContentType)
	all := appendString(make([]byte, 0, 192), media)

	query := []byte(r.Query)
	sum, err := sumForm(query, nil)
	if all, err = appendDigest(all, kindForm, sum, err, query); err != nil {
		return digest{}, err
	}

	var kind byte
	switch {
	case r.Message != nil && len(r.Ignore.json()) > 0:
		rest, err := r.Message.Without(r.Ignore)
		if err != nil {
			return digest{}, err
		}
		kind, sum = kindBytes, sha256.Sum256(rest)
	case r.Encoded:
		kind, sum = kindEncoded, sha256.Sum256(r.Body)
	case media == "application/json" || strings.HasSuffix(media, "+json"):
		kind = kindJSON
		sum, err = sumJSON(TrimBOM(r.Body), r.Ignore.json())
	case media == "application/x-www-form-urlencoded":
		kind = kindForm
		sum, err = sumForm(r.Body, r.Ignore)
	case IsJWT(media) && len(r.Ignore.json()) > 0 && !r.Ignore.outsideJWT:
		kind = kindJWT
		sum, err = sumJWT(r.Body, r.Ignore.json())
	case strings.HasPrefix(media, "multipart/"):
		kind = kindMultipart
		sum, err = sumMultipart(r.ContentType, r.Body, r.Ignore)
	default:
		kind, sum = kindBytes, sha256.Sum256(r.Body)
	}
	if all, err = appendDigest(all, kind, sum, err, r.Body); err != nil {
		return digest{}, err
	}
	return sha256.Sum256(all), nil
}

// TrimBOM removes a leading UTF-8 byte order mark.
func TrimBOM(body []byte) []byte { return bytes.TrimPrefix(body, []byte("\uFEFF")) }

// appendDigest appends a parser's result, or raw's own digest if it did not parse.
func appendDigest(dst []byte, kind byte, sum digest, err error, raw []byte) ([]byte, error) {
	if errors.Is(err, ErrLimit) {
		return nil, err
	}
	if err != nil {
		kind, sum = kindBytes, sha256.Sum256(raw)
	}
	return append(append(dst, kind), sum[:]...), nil
}

func appendString[S string | []byte](dst []byte, s S) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(s))), s...)
}

// MediaType returns a Content-Type in lower case, without its parameters.
func MediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}
