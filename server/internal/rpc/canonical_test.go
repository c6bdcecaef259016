package rpc

import (
	"encoding/hex"
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	"pgregory.net/rapid"

	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/store"
)

// everyKind returns an empty message that has a field of each kind, numbered as that kind is.
func everyKind(t testing.TB) *dynamicpb.Message {
	var file descriptorpb.FileDescriptorProto
	require.NoError(t, prototext.Unmarshal([]byte(`name: "kinds.proto" message_type {
		name: "Kinds"
		nested_type { name: "Group" field { name: "n" number: 1 label: LABEL_OPTIONAL type: TYPE_INT32 } }
		enum_type { name: "Enum" value { name: "MINUS" number: -1 } }
		field { name: "list" number: 19 label: LABEL_REPEATED type: TYPE_SINT32 }
		field { name: "texts" number: 20 label: LABEL_REPEATED type: TYPE_STRING }
	}`), &file))
	typeNames := map[int32]*string{10: new(".Kinds.Group"), 11: new(".Kinds"), 14: new(".Kinds.Enum")}
	for number, name := range descriptorpb.FieldDescriptorProto_Type_name {
		file.MessageType[0].Field = append(file.MessageType[0].Field, &descriptorpb.FieldDescriptorProto{
			Name: new(strings.ToLower(strings.TrimPrefix(name, "TYPE_"))), Number: new(number), TypeName: typeNames[number],
			Type: descriptorpb.FieldDescriptorProto_Type(number).Enum(), Label: descriptorpb.FieldDescriptorProto_LABEL_OPTIONAL.Enum(),
		})
	}
	descriptor, err := protodesc.NewFile(&file, nil)
	require.NoError(t, err)
	return dynamicpb.NewMessage(descriptor.Messages().Get(0))
}

func hexOf(t require.TestingT, m proto.Message, ignored ...string) string {
	ignore, err := fingerprint.NewFields(ignored)
	require.NoError(t, err)
	out, err := canonical(m.ProtoReflect(), ignore)
	require.NoError(t, err)
	return hex.EncodeToString(out)
}

func fromHex[M proto.Message](t *testing.T, m M, text string) M {
	raw, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	require.NoError(t, err)
	require.NoError(t, proto.Unmarshal(raw, m))
	return m
}

// These bytes are worked out from the wire format's rules. A change breaks stored records.
func TestCanonicalEncodingIsFixed(t *testing.T) {
	m := everyKind(t)
	require.NoError(t, prototext.Unmarshal([]byte(`texts: ["b", "a"] list: [1, -1] sint64: -2 sint32: 1 sfixed64: -1 sfixed32: -1 enum: MINUS
		uint32: 300 bytes: "\xff" message { bool: false } Group { n: 1 } string: "a" bool: true fixed32: 1 fixed64: 1 int32: -1 uint64: 1 int64: 2
		float: nan double: 1.5`), m))
	assert.Equal(t, strings.ReplaceAll("09000000000000f83f 150000c07f 1802 2001 28ffffffffffffffffff01 310100000000000000 3d01000000 4001 4a0161 "+
		"53080154 5a024000 6201ff 68ac02 70ffffffffffffffffff01 7dffffffff 8101ffffffffffffffff 880102 900103 9a01020201 a2010162a2010161", " ", ""), hexOf(t, m))
	assert.True(t, proto.Equal(m, fromHex(t, m.New().Interface(), hexOf(t, m))))

	r := newRequest(t.Context(), Call{Procedure: "/shop.Orders/Pay", Header: http.Header{"Content-Type": {"application/json"}}})
	body, err := newBody(m).encode()
	require.NoError(t, err)
	sum, err := fingerprint.Sum(fingerprint.Request{ContentType: r.Header.Get("Content-Type"), Body: body})
	require.NoError(t, err)
	assert.Equal(t, "10e86e0362689b9f05141702d73d2b4fe5ff9078a9a01bd451c248b7adb72783", store.Fingerprint(sum).String())
}

func TestEqualMessagesHaveOneEncoding(t *testing.T) {
	const ab, ba = "0a070a016112022001 0a070a016212022000", "0a070a016212022000 0a070a016112022001"
	packed := func(text string) proto.Message {
		raw, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
		require.NoError(t, err)
		return &anypb.Any{TypeUrl: "type.googleapis.com/google.protobuf.Struct", Value: raw}
	}
	for name, pair := range map[string][2]proto.Message{
		"a map":                {fromHex(t, new(structpb.Struct), ab), fromHex(t, new(structpb.Struct), ba)},
		"a map in an Any":      {packed(ab), packed(ba)},
		"unknown fields":       {fromHex(t, new(emptypb.Empty), "1001 0801 1002"), fromHex(t, new(emptypb.Empty), "0801 1001 1002")},
		"known and unknown":    {fromHex(t, everyKind(t), "4a0161 1802 9a01020201"), fromHex(t, new(emptypb.Empty), "4a0161 1802 9a01020201")},
		"packed and not":       {fromHex(t, everyKind(t), "9a01020201"), fromHex(t, everyKind(t), "980102 980101")},
		"NaNs":                 {wrapperspb.Double(math.NaN()), wrapperspb.Double(math.Float64frombits(0xfff8000000000002))},
		"zeros":                {wrapperspb.Double(0), wrapperspb.Double(math.Copysign(0, -1))},
		"zeros that are there": {structpb.NewNumberValue(0), structpb.NewNumberValue(math.Copysign(0, -1))},
	} {
		assert.Equal(t, hexOf(t, pair[0]), hexOf(t, pair[1]), name)
	}
	assert.Equal(t, hexOf(t, packed("0a070a016112022001")), hexOf(t, packed(ab), "/fields/b"))

	for name, pair := range map[string][2]proto.Message{
		"an unknown list's order": {fromHex(t, new(emptypb.Empty), "1001 1002"), fromHex(t, new(emptypb.Empty), "1002 1001")},
		"an unknown Any":          {&anypb.Any{TypeUrl: "x/y", Value: []byte{1}}, &anypb.Any{TypeUrl: "x/y", Value: []byte{2}}},
		"a broken Any":            {packed("ff"), packed("fe")},
		"presence":                {fromHex(t, everyKind(t), "4000"), everyKind(t)},
	} {
		assert.NotEqual(t, hexOf(t, pair[0]), hexOf(t, pair[1]), name)
	}
}

// An encoding that decodes to its message can't be another message's too.
func TestCanonicalEncodingLosesNothing(t *testing.T) {
	var value func(t *rapid.T, depth int) *structpb.Value
	value = func(t *rapid.T, depth int) *structpb.Value {
		inner := rapid.Custom(func(t *rapid.T) *structpb.Value { return value(t, depth+1) })
		switch rapid.IntRange(min(depth, 2), 4).Draw(t, "kind") {
		case 0:
			return structpb.NewListValue(&structpb.ListValue{Values: rapid.SliceOfN(inner, 0, 4).Draw(t, "list")})
		case 1:
			return structpb.NewStructValue(&structpb.Struct{Fields: rapid.MapOfN(rapid.String(), inner, 0, 6).Draw(t, "map")})
		case 2:
			return structpb.NewNumberValue(rapid.Float64().Draw(t, "number"))
		case 3:
			return structpb.NewStringValue(rapid.String().Draw(t, "text"))
		}
		return structpb.NewNullValue()
	}
	rapid.Check(t, func(t *rapid.T) {
		m, back := value(t, 0), new(structpb.Value)
		out, err := canonical(m.ProtoReflect(), nil)
		require.NoError(t, err)
		require.NoError(t, proto.Unmarshal(out, back))
		require.True(t, proto.Equal(m, back))
		require.Equal(t, hex.EncodeToString(out), hexOf(t, back))
	})
}

func TestNestingIsBounded(t *testing.T) {
	var m proto.Message = wrapperspb.Bool(true)
	for depth := 1; depth <= maxDepth+1; depth++ {
		_, err := canonical(m.ProtoReflect(), nil)
		require.Equal(t, depth > maxDepth, err != nil, depth)
		m, err = anypb.New(m)
		require.NoError(t, err)
	}
}
