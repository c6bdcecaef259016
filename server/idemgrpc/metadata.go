package idemgrpc

import (
	"encoding/base64"
	"net/http"
	"strings"
	"sync"

	"google.golang.org/grpc/metadata"
)

// binarySuffix ends the names whose values grpc-go has as bytes, and the wire in base64.
const binarySuffix = "-bin"

// headerOf returns metadata as it is on the wire, without HTTP/2's pseudo-headers.
func headerOf(md metadata.MD) http.Header {
	header := make(http.Header, len(md))
	for name, values := range md {
		for _, value := range values {
			if strings.HasSuffix(name, binarySuffix) {
				value = base64.RawStdEncoding.EncodeToString([]byte(value))
			}
			if !strings.HasPrefix(name, ":") {
				header.Add(name, value)
			}
		}
	}
	return header
}

// metadataOf undoes headerOf. A binary value that is not base64 counts as its own bytes.
func metadataOf(header http.Header) metadata.MD {
	md := make(metadata.MD, len(header))
	for name, values := range header {
		for _, value := range values {
			if strings.HasSuffix(strings.ToLower(name), binarySuffix) {
				if raw, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(value, "=")); err == nil {
					value = string(raw)
				}
			}
			md.Append(name, value)
		}
	}
	return md
}

// heldStream keeps a handler's metadata back until its reply is stored.
type heldStream struct {
	method string

	mu              sync.Mutex
	header, trailer metadata.MD
}

func (s *heldStream) Method() string { return s.method }

func (s *heldStream) SetHeader(md metadata.MD) error { return s.add(&s.header, md) }

func (s *heldStream) SendHeader(md metadata.MD) error { return s.add(&s.header, md) }

func (s *heldStream) SetTrailer(md metadata.MD) error { return s.add(&s.trailer, md) }

func (s *heldStream) add(to *metadata.MD, md metadata.MD) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	*to = metadata.Join(*to, md)
	return nil
}

func (s *heldStream) held() (header, trailer http.Header) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return headerOf(s.header), headerOf(s.trailer)
}
