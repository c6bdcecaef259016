package rpc

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/idem/idem/server/internal/fingerprint"
)

// A message's fingerprint is made from its canonical encoding, so every byte written here is
// part of the stored format. Protobuf's own "deterministic" output may change with any release.
//
// It is the wire format with each of its choices fixed:
//   - Fields are in the order of their numbers, unknown ones among the others. So a field that
//     one version of a server knows and another does not usually has the same bytes in both.
//   - Varints are shortest, repeated numbers are packed, and there is one NaN and one zero.
//   - A map's entries have both key and value, and are in the order of their bytes.
//   - An Any holds the canonical encoding of its message, if this program has that type.

// maxDepth bounds the nesting of messages, each level of which is copied once more.
const maxDepth = 100

var errTooDeep = fmt.Errorf("%w: it has more than %d levels of messages", fingerprint.ErrLimit, maxDepth)

// The bits of the one NaN, in each size.
const (
	nan32 = 0x7fc00000
	nan64 = 0x7ff8000000000000
)

// encoded is a field's whole encoding, with its tags.
type encoded struct {
	number protowire.Number
	bytes  []byte
}

// canonical returns m's encoding without the ignored fields, which may be nil.
func canonical(m protoreflect.Message, ignore *fingerprint.Fields) ([]byte, error) {
	var e encoder
	out := e.message(m, ignore)
	return out, e.err
}

type encoder struct {
	depth int
	err   error
}

func (e *encoder) message(m protoreflect.Message, ignore *fingerprint.Fields) (out []byte) {
	if e.depth == maxDepth {
		e.err = errTooDeep
		return nil
	}
	e.depth++
	defer func() { e.depth-- }()

	var fields []encoded
	content := unpack(m)
	m.Range(func(fd protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		inner, whole := ignore.Within(fd.TextName())
		if content != nil && fd.Number() == anyValue {
			v, whole = protoreflect.ValueOfBytes(e.message(content, ignore)), false
			if len(v.Bytes()) == 0 {
				return e.err == nil
			}
		}
		if !whole {
			fields = append(fields, encoded{fd.Number(), e.field(fd, v, inner)})
		}
		return e.err == nil
	})
	for rest := m.GetUnknown(); len(rest) > 0; {
		number, _, size := protowire.ConsumeField(rest)
		if size < 0 {
			size = len(rest) // No decoder leaves such bytes, but a program can set them.
		}
		fields, rest = append(fields, encoded{number, rest[:size]}), rest[size:]
	}
	slices.SortStableFunc(fields, func(a, b encoded) int { return cmp.Compare(a.number, b.number) })
	for _, f := range fields {
		out = append(out, f.bytes...)
	}
	return out
}

// The fields of google.protobuf.Any.
const (
	anyTypeURL = 1
	anyValue   = 2
)

// unpack returns the message in an Any. It is nil for any other message, and for an Any that
// this program can't read, which counts by its bytes.
func unpack(m protoreflect.Message) protoreflect.Message {
	if m.Descriptor().FullName() != "google.protobuf.Any" {
		return nil
	}
	fields := m.Descriptor().Fields()
	kind, err := protoregistry.GlobalTypes.FindMessageByURL(m.Get(fields.ByNumber(anyTypeURL)).String())
	if err != nil {
		return nil
	}
	content := kind.New()
	if (proto.UnmarshalOptions{AllowPartial: true}).Unmarshal(m.Get(fields.ByNumber(anyValue)).Bytes(), content.Interface()) != nil {
		return nil
	}
	return content
}

func (e *encoder) field(fd protoreflect.FieldDescriptor, v protoreflect.Value, ignore *fingerprint.Fields) []byte {
	switch kind := fd.Kind(); {
	case fd.IsMap():
		return e.entries(fd, v.Map(), ignore)
	case fd.IsList():
		return e.list(fd, v.List(), ignore)
	case !fd.HasPresence() && (kind == protoreflect.FloatKind || kind == protoreflect.DoubleKind) && v.Float() == 0:
		return nil // It is minus zero, and zero would be left out.
	}
	return e.tagged(nil, fd, v, ignore)
}

func (e *encoder) entries(fd protoreflect.FieldDescriptor, m protoreflect.Map, ignore *fingerprint.Fields) (out []byte) {
	var entries [][]byte
	m.Range(func(key protoreflect.MapKey, v protoreflect.Value) bool {
		if inner, whole := ignore.Within(key.String()); !whole {
			entries = append(entries, e.tagged(e.tagged(nil, fd.MapKey(), key.Value(), nil), fd.MapValue(), v, inner))
		}
		return true
	})
	slices.SortFunc(entries, bytes.Compare)
	for _, entry := range entries {
		out = appendDelimited(out, fd.Number(), entry)
	}
	return out
}

func (e *encoder) list(fd protoreflect.FieldDescriptor, list protoreflect.List, ignore *fingerprint.Fields) (out []byte) {
	wire := wireType(fd.Kind())
	packed := wire != protowire.BytesType && wire != protowire.StartGroupType
	for i := range list.Len() {
		switch inner, whole := ignore.Within(strconv.Itoa(i)); {
		case whole:
		case packed:
			out = appendNumber(out, fd.Kind(), list.Get(i))
		default:
			out = e.tagged(out, fd, list.Get(i), inner)
		}
	}
	if packed && len(out) > 0 {
		return appendDelimited(nil, fd.Number(), out)
	}
	return out
}

// tagged appends one value, with its tag.
func (e *encoder) tagged(out []byte, fd protoreflect.FieldDescriptor, v protoreflect.Value, ignore *fingerprint.Fields) []byte {
	out = protowire.AppendTag(out, fd.Number(), wireType(fd.Kind()))
	switch fd.Kind() {
	case protoreflect.StringKind:
		return protowire.AppendString(out, v.String())
	case protoreflect.BytesKind:
		return protowire.AppendBytes(out, v.Bytes())
	case protoreflect.MessageKind:
		return protowire.AppendBytes(out, e.message(v.Message(), ignore))
	case protoreflect.GroupKind:
		return protowire.AppendGroup(out, fd.Number(), e.message(v.Message(), ignore))
	}
	return appendNumber(out, fd.Kind(), v)
}

func appendDelimited(out []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(out, number, protowire.BytesType), value)
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	}
	return protowire.VarintType
}

func appendNumber(out []byte, kind protoreflect.Kind, v protoreflect.Value) []byte {
	switch bits := bitsOf(kind, v); wireType(kind) {
	case protowire.Fixed32Type:
		return protowire.AppendFixed32(out, uint32(bits))
	case protowire.Fixed64Type:
		return protowire.AppendFixed64(out, bits)
	default:
		return protowire.AppendVarint(out, bits)
	}
}

func bitsOf(kind protoreflect.Kind, v protoreflect.Value) uint64 {
	switch kind {
	case protoreflect.BoolKind:
		return protowire.EncodeBool(v.Bool())
	case protoreflect.EnumKind:
		return uint64(v.Enum())
	case protoreflect.Sint32Kind, protoreflect.Sint64Kind:
		return protowire.EncodeZigZag(v.Int())
	case protoreflect.Int32Kind, protoreflect.Int64Kind, protoreflect.Sfixed32Kind, protoreflect.Sfixed64Kind:
		return uint64(v.Int())
	case protoreflect.FloatKind:
		return floatBits(v.Float(), uint64(math.Float32bits(float32(v.Float()))), nan32)
	case protoreflect.DoubleKind:
		return floatBits(v.Float(), math.Float64bits(v.Float()), nan64)
	}
	return v.Uint()
}

func floatBits(f float64, bits, nan uint64) uint64 {
	switch {
	case math.IsNaN(f):
		return nan
	case f == 0:
		return 0
	}
	return bits
}
