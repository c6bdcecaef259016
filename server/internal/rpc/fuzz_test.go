package rpc

import (
	"encoding/hex"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/idem/idem/server/internal/fingerprint"
)

// FuzzCanonical checks that a message's canonical encoding is a message with the same encoding,
// and that it does not depend on how the message was encoded on its way.
func FuzzCanonical(f *testing.F) {
	f.Add([]byte("\x98\x01\x01\x98\x01\x02\x28\x81\x00\x53\x08\x01\x54\x5a\x03\x4a\x01a\xf8\x07\x01"))
	f.Add([]byte("\x0a\x0e\x0a\x01b\x12\x09\x11\x01\x00\x00\x00\x00\x00\xf8\x7f\x0a\x03\x0a\x01a"))
	f.Add([]byte("\x0a\x1d/google.protobuf.FieldOptions\x12\x04\x18\x01\x10\x01"))
	kinds := []protoreflect.MessageType{everyKind(f).Type(), new(structpb.Struct).ProtoReflect().Type(), new(anypb.Any).ProtoReflect().Type()}
	f.Fuzz(func(t *testing.T, wire []byte) {
		for _, kind := range kinds {
			m := kind.New().Interface()
			if proto.Unmarshal(wire, m) != nil {
				continue
			}
			want, err := canonical(m.ProtoReflect(), nil)
			if err != nil {
				require.ErrorIs(t, err, fingerprint.ErrLimit)
				continue
			}
			usual, err := proto.Marshal(m)
			require.NoError(t, err)
			for _, encoding := range [][]byte{want, usual} {
				require.NoError(t, proto.Unmarshal(encoding, m))
				require.Equal(t, hex.EncodeToString(want), hexOf(t, m))
			}
		}
	})
}

// FuzzReplay checks that any stored response, such as an operator's, replays as either a message or an error.
func FuzzReplay(f *testing.F) {
	f.Add(uint16(200), "0", protobufType+"; messagetype=google.protobuf.StringValue", []byte("\x0a\x02ok"))
	f.Add(uint16(201), "", "application/json; messagetype=google.protobuf.Struct", []byte(`{"id":"ch_1"}`))
	f.Add(uint16(400), "3", protobufType, []byte("\x08\x03\x12\x02no"))
	f.Add(uint16(402), "", "text/plain", []byte("declined \xff"))
	f.Fuzz(func(t *testing.T, status uint16, code, contentType string, body []byte) {
		r := replay(nil, int(status), http.Header{headerCode: {code}, "Content-Type": {contentType}}, body)
		if r.Status == nil {
			require.NotNil(t, r.Message)
			require.True(t, code == "0" || code == "" && status/100 == 2, "only a success replays as one")
			return
		}
		require.NotZero(t, r.Status.GetCode())
		_, err := proto.Marshal(r.Status)
		require.NoError(t, err, "the error can be sent")
	})
}
