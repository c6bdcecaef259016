package server

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

func gzipped(text string, level int) string {
	var out bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&out, level)
	fmt.Fprint(writer, text)
	writer.Close()
	return out.String()
}

func TestReplayIsIdentical(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t)
	runnerA, runnerB := env.Start(), env.Start()
	var everyByte []byte
	for b := range 256 {
		everyByte = append(everyByte, byte(b))
	}
	largest := strings.Repeat("x", store.MaxResponseBody)
	for name, c := range map[string]struct {
		status  int
		body    string
		handler func(http.ResponseWriter)
	}{
		"declined": {402, "declined\n", func(w http.ResponseWriter) { http.Error(w, "declined", http.StatusPaymentRequired) }},
		"no content": {204, "", func(w http.ResponseWriter) {
			w.WriteHeader(http.StatusNoContent)
			_, err := io.WriteString(w, "x")
			assert.ErrorIs(t, err, http.ErrBodyNotAllowed)
		}},
		"empty":      {200, "", func(http.ResponseWriter) {}},
		"every byte": {200, string(everyByte), func(w http.ResponseWriter) { _, _ = w.Write(everyByte) }},
		"largest":    {200, largest, func(w http.ResponseWriter) { fmt.Fprint(w, largest) }},
		"flushed": {200, "onetwothree", func(w http.ResponseWriter) {
			for _, chunk := range []string{"one", "two", "three"} {
				fmt.Fprint(w, chunk)
				assert.NoError(t, http.NewResponseController(w).Flush())
			}
		}},
		"headers": {303, "", func(w http.ResponseWriter) {
			w.Header().Set("Location", "/v1/charges/ch_1")
			w.Header()["Link"] = []string{"</b>; rel=next", "</a>; rel=prev"}
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusSeeOther)
			w.Header().Set("Too-Late", "1")
			w.WriteHeader(http.StatusOK)
		}},
		"no content type": {200, "<html>", func(w http.ResponseWriter) {
			w.Header()["Content-Type"] = nil
			fmt.Fprint(w, "<html>")
		}},
		"reused buffer": {200, "ab", func(w http.ResponseWriter) {
			buffer := []byte("a")
			_, _ = w.Write(buffer)
			buffer[0] = 'b'
			_, _ = w.Write(buffer)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			handler := func(w http.ResponseWriter, _ *http.Request) { c.handler(w) }
			a, b := serve(t, runnerA, Config{}, handler), serve(t, runnerB, Config{}, handler)
			first := a.post(name)
			assert.False(t, first.replayed())
			assert.Equal(t, c.status, first.status)
			assert.True(t, c.body == first.body)
			assert.Empty(t, first.header["Too-Late"])
			a.post(name).requireReplayOf(t, first)
			b.post(name).requireReplayOf(t, first)
		})
	}
}

func TestReplayNeitherLeaksNorDoubles(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{}, func(w http.ResponseWriter, _ *http.Request) {
		header := w.Header()
		header.Add("Set-Cookie", "session=secret")
		header["set-cookie"] = []string{"other=secret"}
		header.Add("Vary", "Accept")
		header.Set("Cache-Control", "private")
		header.Set("Keep-Alive", "timeout=5")
		header.Set("Connection", "X-Hop")
		header.Set("X-Hop", "1")
		header.Set("Trailer", "Checksum")
		fmt.Fprint(w, "ok")
		header.Set("Checksum", "abc")
	}, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Add("Access-Control-Allow-Origin", r.Header.Get("Origin"))
			w.Header().Add("Vary", "Origin")
			w.Header().Set("Cache-Control", "no-store")
			next.ServeHTTP(w, r)
		})
	})
	first := s.post("k", withHeader("Origin", "https://a.example"))
	assert.Len(t, first.header["Set-Cookie"], 2)
	assert.Equal(t, []string{"https://a.example"}, first.header["Access-Control-Allow-Origin"])
	assert.Equal(t, "abc", first.trailer.Get("Checksum"))

	retry := s.post("k", withHeader("Origin", "https://b.example"))
	assert.Equal(t, []string{"https://b.example"}, retry.header["Access-Control-Allow-Origin"])
	assert.Equal(t, []string{"Origin", "Accept"}, retry.header["Vary"])
	assert.Equal(t, []string{"private"}, retry.header["Cache-Control"])
	assert.Empty(t, retry.header["Set-Cookie"])
	assert.Equal(t, map[string][]string{"Vary": {"Accept"}, "Cache-Control": {"private"}}, s.record("k").Response.Header)
}

func TestNothingSentFreesTheKey(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{DefaultMode: Optional, Breaker: Breaker{Failures: 1}}, func(w http.ResponseWriter, r *http.Request) {
		switch r.Header.Get("Upstream") {
		case "down":
			NotSent(w, r)
		case "reset":
			BrokeOff(w, r, "reset")
		default:
			charge(w, r)
		}
	})
	s.post("k", withHeader("Upstream", "down")).requireProblem(t, 502, protocol.UpstreamUnreachable)
	assert.Equal(t, http.StatusCreated, s.post("k").status)
	s.post("", withHeader("Upstream", "down")).requireProblem(t, 502, protocol.UpstreamUnreachable)
	s.post("", withHeader("Upstream", "reset")).requireProblem(t, 502, protocol.UpstreamFailed)
}

func TestResponseThatIsGone(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t)
	s := serve(t, env.Start(), Config{Routes: []Route{{Pattern: "/v1/cards", DiscardBodies: true}}}, charge)
	assert.Contains(t, s.post("k", withTarget("POST /v1/cards")).body, "charge")
	assert.Equal(t, 201, s.post("k", withTarget("POST /v1/cards")).requireProblem(t, 410, protocol.ResponseNotKept).OriginalStatus)

	s.post("k")
	require.NoError(t, env.Open().ChangeSettings(t.Context(), store.SettingsChange{Retention: new(time.Second)}))
	later := serve(t, env.Start(storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.Retention = time.Second })), Config{}, charge)
	testenv.Await(t, func() bool { return later.post("k").status != http.StatusCreated })
	assert.Equal(t, 201, later.post("k").requireProblem(t, 410, protocol.ResponseExpired).OriginalStatus)
	later.requireRuns(0)
}

// writeLarge writes size bytes in which a lost or moved chunk would show.
func writeLarge(w io.Writer, size int) error {
	chunk := make([]byte, 100_000)
	for i := 0; size > 0; i++ {
		chunk[0] = byte(i)
		n, err := w.Write(chunk[:min(size, len(chunk))])
		if err != nil {
			return err
		}
		size -= n
	}
	return nil
}

func TestLargeResponse(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	for _, size := range []int{store.MaxResponseBody + 1, 5 << 20, maxHeldResponse + 1<<20} {
		s := serve(t, runner, Config{Wait: new(time.Duration(0))}, func(w http.ResponseWriter, _ *http.Request) {
			assert.NoError(t, writeLarge(w, size))
		})
		key, want := strconv.Itoa(size), sha256.New()
		require.NoError(t, writeLarge(want, size))
		got := sha256.Sum256([]byte(s.post(key).body))
		assert.Equal(t, want.Sum(nil), got[:])
		assert.Equal(t, 200, s.post(key).requireProblem(t, 410, protocol.ResponseNotKept).OriginalStatus)
		s.requireRuns(1)
	}
}

func TestStreamedResponse(t *testing.T) {
	t.Parallel()
	env := storetest.NewEnv(t)
	runner := env.Start()
	// A small budget makes it stream from 1 MiB on.
	tight := Config{MaxBody: 1 << 10, MaxBuffered: 1 << 20}
	const size = 2 << 20

	t.Run("the last byte waits for the record", func(t *testing.T) {
		g := newGate(t)
		s := serve(t, runner, tight, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", strconv.Itoa(size))
			assert.NoError(t, writeLarge(w, size))
			w.(http.Flusher).Flush()
			g.pass()
		})
		response, err := s.Client().Do(s.request("whole"))
		require.NoError(t, err)
		defer response.Body.Close()
		_, err = io.CopyN(io.Discard, response.Body, size-1)
		require.NoError(t, err)
		assert.Equal(t, store.Processing, s.record("whole").State)

		stateAtEnd := make(chan store.State, 1)
		go func(rest io.Reader) {
			n, _ := io.Copy(io.Discard, rest)
			assert.EqualValues(t, 1, n)
			record, _ := runner.Store().Get(t.Context(), chargeID("whole"))
			stateAtEnd <- record.State
		}(response.Body)
		receive(t, g.reached)
		g.open()
		assert.Equal(t, store.Completed, receive(t, stateAtEnd))
	})

	t.Run("one that breaks off can't pass for whole", func(t *testing.T) {
		s := serve(t, runner, tight, func(w http.ResponseWriter, _ *http.Request) {
			assert.NoError(t, writeLarge(w, size))
			panic(http.ErrAbortHandler)
		}, func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				defer func() { _ = recover() }() // as many routers do
				next.ServeHTTP(w, r)
			})
		})
		assert.ErrorIs(t, s.try("broken").err, io.ErrUnexpectedEOF)
		s.post("broken").requireProblem(t, 503, protocol.OutcomeUnknown)
	})

	for _, hangUp := range []bool{true, false} {
		key := "a caller that stops reading makes no dead letter; hangs up: " + strconv.FormatBool(hangUp)
		t.Run(key, func(t *testing.T) {
			config := tight
			config.MaxExecution = 6 * time.Second
			s := serve(t, runner, config, func(w http.ResponseWriter, _ *http.Request) {
				assert.NoError(t, writeLarge(w, 256<<20)) // more than any socket buffers
			})
			response, err := s.Client().Do(s.request(key))
			require.NoError(t, err)
			defer response.Body.Close()
			if hangUp {
				response.Body.Close()
			}
			assert.Zero(t, env.Await(chargeID(key), store.Completed).DoubtedAt)
			_, err = io.Copy(io.Discard, response.Body)
			assert.Error(t, err)
		})
	}
}

func TestResponseController(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{CORSOrigins: []string{"*"}}, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		assert.NoError(t, control.SetReadDeadline(time.Now().Add(time.Hour)))
		assert.NoError(t, control.SetWriteDeadline(time.Now().Add(time.Hour)))
		assert.NoError(t, control.EnableFullDuplex())
		conn, _, err := control.Hijack()
		if r.Method == http.MethodPost {
			assert.ErrorIs(t, err, http.ErrNotSupported)
			assert.NoError(t, control.Flush())
		} else if assert.NoError(t, err) {
			fmt.Fprint(conn, "HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
			conn.Close()
		}
	})
	assert.Equal(t, http.StatusOK, s.post("k").status)
	assert.Equal(t, http.StatusAccepted, s.post("", withTarget("GET /socket"), withBody(""), func(r *http.Request) { r.Body = nil }).status)
}

func TestCORS(t *testing.T) {
	t.Parallel()
	const shop, kiosk, stranger = "https://shop.example", "https://a.kiosk.example", "https://stranger.example"
	runner := storetest.New(t)
	withOwnPolicy := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Add("Access-Control-Allow-Origin", r.Header.Get("Origin"))
		w.Header().Add("Access-Control-Allow-Credentials", "true")
		w.Header().Add("Access-Control-Expose-Headers", "Request-Id")
		w.Header().Add("Vary", "Origin")
	}
	s := serve(t, runner, Config{CORSOrigins: []string{shop, "https://*.kiosk.example"}}, withOwnPolicy)
	readable := func(r reply, origin string) {
		t.Helper()
		assert.Equal(t, []string{origin}, r.header["Access-Control-Allow-Origin"])
		assert.Equal(t, []string{"true"}, r.header["Access-Control-Allow-Credentials"])
		assert.Equal(t, []string{"Origin"}, r.header["Vary"])
		assert.Contains(t, r.header["Access-Control-Expose-Headers"], "Retry-After, Idempotent-Replayed, X-Idempotent-Replay, Idempotency-State, Stripe-Should-Retry, Transient-Error")
	}
	readable(s.post("", withHeader("Origin", shop)), shop)
	readable(s.post("", withHeader("Origin", shop), withTarget("GET /")), shop)
	readable(s.post("k", withHeader("Origin", shop)), shop)
	replay := s.post("k", withHeader("Origin", kiosk))
	readable(replay, kiosk)
	assert.True(t, replay.replayed())
	assert.Contains(t, replay.header["Access-Control-Expose-Headers"], "Request-Id")
	assert.Empty(t, s.post("", withHeader("Origin", stranger)).header["Access-Control-Allow-Origin"])

	preflight := func(origin string) reply {
		return s.post("", withTarget("OPTIONS /v1/charges"), withHeader("Origin", origin),
			withHeader("Access-Control-Request-Method", "PATCH"), withHeader("Access-Control-Request-Headers", "idempotency-key"))
	}
	assert.Equal(t, "idempotency-key", preflight(shop).header.Get("Access-Control-Allow-Headers"))
	s.requireRuns(2)
	assert.Empty(t, preflight(stranger).header["Access-Control-Allow-Headers"])
	s.requireRuns(3)

	public := serve(t, runner, Config{CORSOrigins: []string{"*"}}, withOwnPolicy).post("public", withHeader("Origin", stranger))
	assert.Equal(t, []string{"*"}, public.header["Access-Control-Allow-Origin"])
	assert.Empty(t, public.header["Access-Control-Allow-Credentials"])
}

// BenchmarkReplay is the middleware's own cost: no network, and a record from the cache.
func BenchmarkReplay(b *testing.B) {
	protect, err := Middleware(storetest.New(b), headerTenant, Config{Routes: []Route{{Pattern: "POST " + chargesPath}}})
	require.NoError(b, err)
	handler := protect(http.HandlerFunc(charge))
	r := httptest.NewRequest(http.MethodPost, chargesPath, strings.NewReader(chargeBody))
	r.Header = http.Header{HeaderKey: {"k"}, "Tenant": {"acme"}, "Content-Type": {"application/json"}}
	b.ReportAllocs()
	for b.Loop() {
		w := httptest.NewRecorder()
		r.Body = io.NopCloser(strings.NewReader(chargeBody))
		if handler.ServeHTTP(w, r); w.Code != http.StatusCreated {
			b.Fatal(w.Body)
		}
	}
}
