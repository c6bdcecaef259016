package idemgrpc

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/metadata"
)

// FuzzMetadata checks that metadata is the same after it has been stored as a header.
func FuzzMetadata(f *testing.F) {
	f.Add("Trace-Bin", "\x00\xff=", "YQ==")
	f.Add("order", "1042", "")
	f.Add(":authority", "shop.test", "")
	f.Fuzz(func(t *testing.T, name, first, second string) {
		md := metadata.Pairs(name, first, name, second)
		want := md
		if strings.HasPrefix(name, ":") {
			want = metadata.MD{}
		}
		require.Equal(t, want, metadataOf(headerOf(md)))
	})
}
