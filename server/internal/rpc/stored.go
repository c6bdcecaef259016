package rpc

import (
	"cmp"
	"errors"
	"maps"
	"mime"
	"net/http"
	"strconv"
	"strings"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// A reply is stored as an HTTP response, so all of this is part of the stored format. The body
// is the response's message, or for an error its google.rpc.Status.
const (
	// headerCode has the reply's code as a number.
	headerCode = "Rpc-Code"
	// The reply's metadata is under these prefixes, where no name means anything to HTTP.
	headerPrefix  = "Rpc-Header-"
	trailerPrefix = "Rpc-Trailer-"

	protobufType = "application/x-protobuf"
	// typeParameter names the body's message type in Content-Type.
	typeParameter = "messagetype"
)

// maxMessage bounds the part of an HTTP body that becomes an error's message.
const maxMessage = 1024

// write gives the middleware a handler's reply, and returns what the first caller is to get.
// Like a handler over HTTP, it speaks for its key only through protocol.HeaderEffect.
func write(w http.ResponseWriter, r Reply) Reply {
	message, body, err := encode(r)
	if err != nil {
		r = Reply{Status: newStatus(codes.Internal, "The call ran, and its response cannot be encoded.")}
		message, body, _ = encode(r) // That status is plain text.
	}
	header := w.Header()
	for prefix, metadata := range map[string]*http.Header{headerPrefix: &r.Header, trailerPrefix: &r.Trailer} {
		*metadata = metadata.Clone()
		maps.DeleteFunc(*metadata, func(name string, values []string) bool {
			switch {
			case strings.EqualFold(name, protocol.HeaderEffect):
				header[protocol.HeaderEffect] = append(header[protocol.HeaderEffect], values...)
			case !protocol.SpeaksForKey(name) && !strings.EqualFold(name, "Set-Cookie"):
				name := http.CanonicalHeaderKey(prefix + name)
				header[name] = append(header[name], values...)
			}
			return protocol.SpeaksForKey(name)
		})
	}
	// One byte too many keeps a body from being stored, and the first caller has the message itself.
	body = body[:min(len(body), store.MaxResponseBody+1)]
	header.Set(headerCode, strconv.Itoa(int(r.Status.GetCode())))
	header.Set("Content-Type", mime.FormatMediaType(protobufType, map[string]string{typeParameter: string(proto.MessageName(message))}))
	header.Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(statusOf(r))
	_, _ = w.Write(body) // The middleware's writer does not fail.
	return r
}

func encode(r Reply) (message proto.Message, body []byte, err error) {
	if r.Status != nil {
		status := newStatus(codes.Code(r.Status.GetCode()), r.Status.GetMessage())
		status.Details, message = r.Status.GetDetails(), status
	} else if message = messageOf(r.Message); message == nil {
		return nil, nil, errors.ErrUnsupported
	}
	body, err = proto.Marshal(message)
	return message, body, err
}

// replay reads a stored response. One from a reconciler or an operator has no headerCode: with
// a 2xx its body is the response in protobuf's JSON, and otherwise the error's message.
func replay(method protoreflect.MethodDescriptor, status int, header http.Header, body []byte) Reply {
	r := Reply{Header: metadataUnder(headerPrefix, header), Trailer: metadataUnder(trailerPrefix, header)}
	r.Header.Set(protocol.HeaderReplayed, "true")
	var err error
	switch code := header.Get(headerCode); {
	case code == "0" || code == "" && status/100 == 2:
		r.Message, err = decode(method, header.Get("Content-Type"), body)
	case code == "":
		r.Status = textStatus(codeOf(status), status, body)
	default:
		r.Status = new(spb.Status)
		if err = proto.Unmarshal(body, r.Status); r.Status.GetCode() == 0 {
			err = errors.ErrUnsupported
		}
	}
	if err != nil {
		p := protocol.NewProblem(protocol.ResponseNotKept, "This request already ran, and its stored response does not fit the method's type. A new key would run it again.")
		p.OriginalStatus = status
		return refuse(p)
	}
	return r
}

func textStatus(code codes.Code, status int, body []byte) *spb.Status {
	return newStatus(code, cmp.Or(strings.TrimSpace(string(body[:min(len(body), maxMessage)])), http.StatusText(status)))
}

func metadataUnder(prefix string, header http.Header) http.Header {
	metadata := http.Header{}
	for name, values := range header {
		if name, found := strings.CutPrefix(name, prefix); found {
			metadata[name] = append(metadata[name], values...)
		}
	}
	return metadata
}

// decode prefers the method's type to the stored name, since a message may have been renamed.
// method may be nil.
func decode(method protoreflect.MethodDescriptor, contentType string, body []byte) (proto.Message, error) {
	media, parameters, _ := mime.ParseMediaType(contentType) // Without one, the body is JSON.
	name := protoreflect.FullName(parameters[typeParameter])
	if method != nil {
		name = method.Output().FullName()
	}
	kind, err := protoregistry.GlobalTypes.FindMessageByName(name)
	if err != nil && method == nil {
		return nil, err
	} else if err != nil {
		kind = dynamicpb.NewMessageType(method.Output())
	}
	message := kind.New().Interface()
	if media == protobufType || len(body) == 0 {
		return message, proto.Unmarshal(body, message)
	}
	return message, protojson.Unmarshal(body, message)
}
