package rpc

import (
	"bytes"
	"encoding/json"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/store/protocol"
)

// messageOf returns nil for a value that is no protobuf message.
func messageOf(value any) proto.Message {
	switch m := value.(type) {
	case proto.Message:
		return m
	case protoadapt.MessageV1:
		return protoadapt.MessageV2Of(m)
	}
	return nil
}

// body is a request's message as an HTTP body, and a fingerprint.Message. It is encoded at
// the first Read, so a call that passes unprotected costs nothing.
type body struct {
	message proto.Message
	encode  func() ([]byte, error)
	reader  *bytes.Reader
}

func newBody(request any) *body {
	b := &body{message: messageOf(request)}
	b.encode = sync.OnceValues(func() ([]byte, error) {
		if b.message == nil {
			return nil, protocol.NewProblem(protocol.UnsupportedProtocol, "Only calls with protobuf messages can be protected. This one started nothing.")
		}
		out, err := canonical(b.message.ProtoReflect(), nil)
		if err != nil {
			return nil, protocol.Problemf(protocol.TooLarge, "The request is %v. Send a smaller one.", err)
		}
		return out, nil
	})
	return b
}

func (b *body) Read(p []byte) (int, error) {
	if b.reader == nil {
		out, err := b.encode()
		if err != nil {
			return 0, err
		}
		b.reader = bytes.NewReader(out)
	}
	return b.reader.Read(p)
}

func (*body) Close() error { return nil }

// asSent decodes the message anew, since by now a handler may be changing the original.
func (b *body) asSent() (protoreflect.Message, error) {
	out, err := b.encode()
	if err != nil {
		return nil, err
	}
	m := b.message.ProtoReflect().Type().New()
	if (proto.UnmarshalOptions{AllowPartial: true}).Unmarshal(out, m.Interface()) != nil {
		return nil, protocol.NewProblem(protocol.MalformedPayload, "")
	}
	return m, nil
}

func (b *body) Without(ignore *fingerprint.Fields) ([]byte, error) {
	m, err := b.asSent()
	if err != nil {
		return nil, err
	}
	return canonical(m, ignore)
}

func (b *body) Scalars() ([]byte, error) {
	m, err := b.asSent()
	if err != nil {
		return nil, err
	}
	return json.Marshal(scalars(m))
}

// scalars returns the fields that are set, by their names in the .proto file. Strings and
// integers have their text. Any other value is an empty list, which is refused as a key.
func scalars(m protoreflect.Message) map[string]any {
	out := map[string]any{}
	m.Range(func(fd protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch value := v.Interface().(type) {
		case string, int32, int64, uint32, uint64:
			out[fd.TextName()] = fmt.Sprint(value)
		case protoreflect.Message:
			out[fd.TextName()] = scalars(value)
		default:
			out[fd.TextName()] = [0]int{}
		}
		return true
	})
	return out
}
