package fingerprint

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/url"
	"slices"
	"strings"
)

type field struct{ name, value string }

// sumForm does not use url.ParseQuery, whose limits and rules vary between Go
// releases and would move stored fingerprints.
func sumForm(form []byte, ignore *Fields) (digest, error) {
	// Some servers split at a bare ";" and some don't, so there is no one reading.
	if bytes.IndexByte(form, ';') >= 0 {
		return digest{}, errSyntax
	}
	var fields []field
	for pair := range strings.SplitSeq(string(form), "&") {
		if pair == "" {
			continue
		}
		if len(fields) == maxFields {
			return digest{}, fmt.Errorf("%w: a form or a query may have %d fields", ErrLimit, maxFields)
		}
		// The value keeps its "=": to some servers "a" is null and "a=" is empty.
		rawName, _, _ := strings.Cut(pair, "=")
		name, nameErr := url.QueryUnescape(rawName)
		value, valueErr := url.QueryUnescape(pair[len(rawName):])
		if nameErr != nil || valueErr != nil {
			return digest{}, errSyntax
		}
		if !ignore.hasForm(name) {
			fields = append(fields, field{name, value})
		}
	}
	sortByName(fields)
	return sumFields(fields), nil
}

func sumMultipart(contentType string, body []byte, ignore *Fields) (digest, error) {
	media, params, err := mime.ParseMediaType(contentType)
	// The reader takes a body that is cut off in a part's header for a whole one.
	if err != nil || !bytes.Contains(body, []byte("\n--"+params["boundary"]+"--")) {
		return digest{}, errSyntax
	}
	reader := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	buffer := make([]byte, 4096)
	var fields []field
	for count := 0; ; count++ {
		part, err := reader.NextRawPart()
		if err == io.EOF { // a wrapped EOF means a truncated body
			break
		}
		if err != nil {
			return digest{}, err
		}
		if count == maxParts {
			return digest{}, fmt.Errorf("%w: a multipart body may have %d parts", ErrLimit, maxParts)
		}
		hash := sha256.New()
		hash.Write(describePart(part))
		if _, err := io.CopyBuffer(hash, part, buffer); err != nil {
			return digest{}, err
		}
		if name := part.FormName(); !ignore.hasForm(name) {
			fields = append(fields, field{name, string(hash.Sum(nil))})
		}
	}
	if media == "multipart/form-data" {
		sortByName(fields)
	}
	return sumFields(fields), nil
}

// describePart encodes the headers that say what a part's bytes mean.
func describePart(part *multipart.Part) []byte {
	disposition := part.Header.Get("Content-Disposition")
	if kind, params, err := mime.ParseMediaType(disposition); err == nil {
		// Not Part.FileName, which drops directories.
		filename, isFile := params["filename"]
		disposition = fmt.Sprintf("\n%s %x %t %x", kind, params["name"], isFile, filename)
	}
	out := appendString(nil, disposition)
	out = appendString(out, MediaType(part.Header.Get("Content-Type")))
	return appendString(out, strings.ToLower(part.Header.Get("Content-Transfer-Encoding")))
}

// sortByName keeps the order within one name.
func sortByName(fields []field) {
	slices.SortStableFunc(fields, func(a, b field) int { return strings.Compare(a.name, b.name) })
}

func sumFields(fields []field) (sum digest) {
	hash := sha256.New()
	var encoded []byte
	for _, f := range fields {
		encoded = appendString(appendString(encoded[:0], f.name), f.value)
		hash.Write(encoded)
	}
	hash.Sum(sum[:0])
	return sum
}
