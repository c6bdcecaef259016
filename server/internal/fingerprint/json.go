package fingerprint

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"io"
	"slices"
	"strconv"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	// An object whose canonical members are longer than this is replaced by their
	// digest. Sorting its parent then moves 33 bytes and not the whole object, which
	// keeps the time linear at any depth.
	maxInlineObject = 256
	maxSmallBody    = 256 << 10
)

// canonicalizer rewrites JSON in a form in which equal values have equal bytes:
//
//	null, true, false  n, t, f
//	string             " length bytes
//	number             0, or + or -, digits with no zero at either end, e, varint exponent
//	array              [ values ]
//	object             { name value ... } by name, or # and a digest
type canonicalizer struct {
	source  bytes.Buffer
	decoder jsontext.Decoder
	hash    hash.Hash
	out     []byte
	scratch []byte
	open    []member // of every object that is being read
	members int
}

// member locates a name and its value in canonicalizer.out.
type member struct {
	start, name, value, end int
}

// Large scratch space has its own pool, or small bodies would keep it alive for ever.
var smallScratch, largeScratch = sync.Pool{New: newCanonicalizer}, sync.Pool{New: newCanonicalizer}

func newCanonicalizer() any { return &canonicalizer{hash: sha256.New()} }

// Sorting finds repeated names, and for less than the decoder's own check costs.
var allowRepeats = jsontext.AllowDuplicateNames(true)

func sumJSON(body []byte, ignore [][]string) (digest, error) {
	pool := &smallScratch
	if len(body) > maxSmallBody {
		pool = &largeScratch
	}
	c := pool.Get().(*canonicalizer)
	defer pool.Put(c)
	// The decoder reads a bytes.Buffer in place.
	c.source = *bytes.NewBuffer(body)
	c.decoder.Reset(&c.source, allowRepeats)
	c.out, c.open, c.members = slices.Grow(c.out[:0], len(body)), c.open[:0], 0

	if err := c.value(c.decoder.PeekKind(), ignore); err != nil {
		return digest{}, err
	}
	if _, err := c.decoder.ReadToken(); err != io.EOF { //nolint:errorlint // only the bare EOF is a clean end
		return digest{}, errSyntax
	}
	return sha256.Sum256(c.out), nil
}

func (c *canonicalizer) value(kind jsontext.Kind, ignore [][]string) error {
	if kind == '{' || kind == '[' {
		if _, err := c.decoder.ReadToken(); err != nil {
			return err
		}
		if c.decoder.StackDepth() > MaxDepth {
			return fmt.Errorf("%w: JSON may be nested %d deep", ErrLimit, MaxDepth)
		}
		if kind == '{' {
			return c.object(ignore)
		}
		return c.array(ignore)
	}
	raw, err := c.decoder.ReadValue()
	switch {
	case err != nil:
	case kind == '"':
		c.text(raw)
	case kind == '0':
		c.out, err = appendNumber(c.out, raw)
	default:
		c.out = append(c.out, byte(kind))
	}
	return err
}

// text appends a string that the decoder has checked, and returns its length.
func (c *canonicalizer) text(quoted []byte) int {
	text := quoted[1 : len(quoted)-1]
	if bytes.IndexByte(text, '\\') >= 0 {
		c.scratch, _ = jsontext.AppendUnquote(c.scratch[:0], quoted)
		text = c.scratch
	}
	c.out = appendString(append(c.out, '"'), text)
	return len(text)
}

func (c *canonicalizer) array(ignore [][]string) error {
	c.out = append(c.out, '[')
	for index := int64(0); ; index++ {
		kind := c.decoder.PeekKind()
		if kind == ']' {
			break
		}
		var below [][]string
		var ignored bool
		if ignore != nil {
			c.scratch = strconv.AppendInt(c.scratch[:0], index, 10)
			below, ignored = descend(ignore, c.scratch)
		}
		start := len(c.out)
		if err := c.value(kind, below); err != nil {
			return err
		}
		if ignored {
			c.out = append(c.out[:start], '_') // later elements keep their places
		}
	}
	c.out = append(c.out, ']')
	_, err := c.decoder.ReadToken()
	return err
}

func (c *canonicalizer) object(ignore [][]string) error {
	start, first := len(c.out), len(c.open)
	for c.decoder.PeekKind() != '}' {
		if c.members++; c.members > maxMembers {
			return fmt.Errorf("%w: a JSON body may have %d members", ErrLimit, maxMembers)
		}
		name, err := c.decoder.ReadValue()
		if err != nil {
			return err
		}
		m := member{start: len(c.out)}
		length := c.text(name)
		m.name, m.value = len(c.out)-length, len(c.out)
		below, ignored := descend(ignore, c.name(m))
		if err := c.value(c.decoder.PeekKind(), below); err != nil {
			return err
		}
		if m.end = len(c.out); ignored {
			m.end = m.start // its name still counts as a repeat
		}
		if len(c.open) == cap(c.open) {
			c.open = slices.Grow(c.open, len(c.open)) // append's smaller steps would leave five times the garbage
		}
		c.open = append(c.open, m)
	}
	if _, err := c.decoder.ReadToken(); err != nil {
		return err
	}
	members := c.open[first:]
	c.open = c.open[:first]
	return c.reorder(start, members)
}

func (c *canonicalizer) name(m member) []byte { return c.out[m.name:m.value] }

// reorder replaces the members at the end of c.out with their object.
func (c *canonicalizer) reorder(start int, members []member) error {
	slices.SortFunc(members, func(a, b member) int { return bytes.Compare(c.name(a), c.name(b)) })
	size := 0
	for i, m := range members {
		if i > 0 && bytes.Equal(c.name(m), c.name(members[i-1])) {
			return errSyntax // parsers disagree on which one wins
		}
		size += m.end - m.start
	}
	if size > maxInlineObject {
		c.hash.Reset()
		for _, m := range members {
			c.hash.Write(c.out[m.start:m.end])
		}
		c.out = c.hash.Sum(append(c.out[:start], '#'))
		return nil
	}
	c.scratch = append(c.scratch[:0], '{')
	for _, m := range members {
		c.scratch = append(c.scratch, c.out[m.start:m.end]...)
	}
	c.out = append(append(c.out[:start], c.scratch...), '}')
	return nil
}

// appendNumber appends the exact value of a valid JSON number.
func appendNumber(dst, number []byte) ([]byte, error) {
	start := len(dst)
	if number[0] == '-' {
		dst, number = append(dst, '-'), number[1:]
	} else {
		dst = append(dst, '+')
	}
	digits := len(dst)
	var exponent int64
	var fraction bool
scan:
	for i, b := range number {
		switch b {
		case '.':
			fraction = true
		case 'e', 'E':
			written, err := parseExponent(number[i+1:])
			if err != nil {
				return nil, err
			}
			exponent += written
			break scan
		default:
			if b != '0' || len(dst) > digits {
				dst = append(dst, b)
			}
			if fraction {
				exponent--
			}
		}
	}
	if len(dst) == digits {
		return append(dst[:start], '0'), nil
	}
	for dst[len(dst)-1] == '0' {
		dst = dst[:len(dst)-1]
		exponent++
	}
	return binary.AppendVarint(append(dst, 'e'), exponent), nil
}

func parseExponent(text []byte) (int64, error) {
	if len(bytes.TrimLeft(text, "+-0")) > maxExponentDigits {
		return 0, fmt.Errorf("%w: a JSON number's exponent may have %d digits", ErrLimit, maxExponentDigits)
	}
	return strconv.ParseInt(string(text), 10, 64)
}
