package limits

import (
	"compress/gzip"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The figures are those of the docs, and on purpose not the product's constants.
const maxBody = 10 << 20

const (
	asJSON = "Content-Type: application/json\r\n"
	asGzip = "Content-Encoding: gzip\r\n"
)

func filler(n int) string { return strings.Repeat("x", n) }

func gzipped(text string) string {
	var zipped strings.Builder
	zip := gzip.NewWriter(&zipped)
	_, _ = zip.Write([]byte(text)) // to memory
	_ = zip.Close()
	return zipped.String()
}

func members(n int) string {
	// Names can't repeat within an object, and unique ones would not fit in the body.
	return "[" + strings.Repeat(`{"a":0},`, n) + "0]"
}

func fields(n int) string { return strings.TrimSuffix(strings.Repeat("a=1&", n), "&") }

func jsonTo(target, body string) request { return request{target: target, header: asJSON, body: body} }

var sizeLimits = []struct {
	name  string
	limit int
	make  func(n int) request
}{
	{"body", maxBody, func(n int) request { return request{body: filler(n)} }},
	{"chunked body", maxBody, func(n int) request { return request{body: filler(n), chunked: true} }},
	{"decompressed body", maxBody, func(n int) request { return request{header: asGzip, body: gzipped(filler(n))} }},
	{"JSON depth", 512, func(n int) request { return jsonTo("", strings.Repeat("[", n)+strings.Repeat("]", n)) }},
	{"JSON members", 1_000_000, func(n int) request { return jsonTo("", members(n)) }},
	{"JSON exponent", 9, func(n int) request { return jsonTo("", "1e"+strings.Repeat("9", n)) }},
	{"tokens under a schema", 200_000, func(n int) request { return jsonTo(schemaPath, "["+strings.Repeat("0,", n-3)+"0]") }},
	{"number under a schema", 1000, func(n int) request { return jsonTo(schemaPath, strings.Repeat("9", n)) }},
	{"exponent under a schema", 3, func(n int) request { return jsonTo(schemaPath, "1e"+strings.Repeat("9", n)) }},
	{"form fields", 100_000, func(n int) request {
		return request{header: "Content-Type: application/x-www-form-urlencoded\r\n", body: fields(n)}
	}},
	{"multipart parts", 10_000, func(n int) request {
		const part = "--b\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n1\r\n"
		return request{header: "Content-Type: multipart/form-data; boundary=b\r\n", body: strings.Repeat(part, n) + "--b--\r\n"}
	}},
	{"endpoint", 2048, func(n int) request { return request{target: "/" + filler(n-len("POST /"))} }},
	{"path as sent", 16 << 10, func(n int) request { return request{target: strings.Repeat("/", n-1) + "x"} }},
	{"headers", 128 << 10, func(n int) request { return request{header: "X: " + filler(n-usualHead-len("X")) + "\r\n"} }},
	{"query", 128 << 10, func(n int) request { return request{target: "/charges?" + filler(n-usualHead)} }},
}

// usualHead is the size of the names and values that a request with no body has anyway.
var usualHead = len("X-Shop" + "acme" + "Idempotency-Key" + newKey() + "Content-Length" + "0")

func TestSizeLimits(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, c := range sizeLimits {
		t.Run(c.name, func(t *testing.T) {
			over := r.send(c.make(c.limit + 1))
			requireRefusal(t, over, http.StatusRequestEntityTooLarge, "REQUEST_TOO_LARGE", fmt.Sprintf(" %d ", c.limit))
			r.requireUnused(t, over.key)

			largest := c.make(c.limit)
			got := r.send(largest)
			r.requireRanOnce(t, got)
			require.Equal(t, len(largest.body), got.Received)
		})
	}

	t.Run("gzip that holds four times the cap", func(t *testing.T) {
		// gzip streams may be joined, which spares compressing it all.
		got := r.send(request{header: asGzip, body: strings.Repeat(gzipped(filler(1<<20)), 4*memoryCap>>20)})
		requireRefusal(t, got, http.StatusRequestEntityTooLarge, "REQUEST_TOO_LARGE", "decompressed")
		r.requireUnused(t, got.key)
	})
	t.Run("a length that is only announced", func(t *testing.T) {
		got := r.send(request{unsent: memoryCap, header: "Expect: 100-continue\r\n"})
		requireRefusal(t, got, http.StatusRequestEntityTooLarge, "REQUEST_TOO_LARGE", fmt.Sprint(maxBody))
		r.requireUnused(t, got.key)
	})
	t.Run("past --max-header-bytes", func(t *testing.T) {
		got := r.send(request{header: "X: " + filler(300<<10) + "\r\n"})
		require.Equal(t, http.StatusRequestHeaderFieldsTooLarge, got.status) // from net/http, in plain text
		r.requireUnused(t, got.key)
	})
}

func TestStalledBodyTimesOut(t *testing.T) {
	t.Parallel()
	r := newRig(t, "--client-timeout", "1s")
	got := r.send(request{body: "the first half", unsent: 14})
	requireRefusal(t, got, http.StatusRequestTimeout, "REQUEST_TIMEOUT", "key")
	r.requireUnused(t, got.key)
}
