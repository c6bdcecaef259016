package gateway_test

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/gateway"
	"github.com/idem/idem/store/storetest"
)

func TestOnlyAStalledCallerIsCutOff(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	cutOff := make(chan string, 2)
	up := newUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		_, err := io.Copy(io.Discard, r.Body)
		if r.URL.Path == "/pause" {
			_, _ = io.WriteString(w, "before ")
			_ = http.NewResponseController(w).Flush()
			time.Sleep(2 * timeout)
			_, _ = io.WriteString(w, "after")
			return
		}
		for sent := 0; err == nil && sent < 256; sent++ {
			_, err = w.Write(make([]byte, 1<<20))
		}
		if assert.Error(t, err) {
			cutOff <- r.URL.Path
		}
	})
	f := newFront(t, storetest.New(t), gateway.Config{Upstream: up.URL, Server: server.Config{ClientTimeout: timeout}})
	for _, request := range []string{
		"PUT /upload HTTP/1.1\r\nHost: api.test\r\nContent-Length: 10\r\n\r\nhalf",
		"GET /download HTTP/1.1\r\nHost: api.test\r\n\r\n",
	} {
		f.dial(request)
	}
	assert.Equal(t, "before after", f.do(f.request(http.MethodPut, "/pause", "body")).body)
	assert.ElementsMatch(t, []string{"/upload", "/download"}, []string{<-cutOff, <-cutOff})
}
