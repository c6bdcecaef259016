package server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

func TestTooLarge(t *testing.T) {
	t.Parallel()
	const limit = 20_000
	s := serve(t, storetest.New(t), Config{MaxBody: limit}, charge)
	atLimit, zipped := strings.Repeat("x", limit), withHeader("Content-Encoding", "gzip")
	for _, edits := range [][]edit{
		{withBody(atLimit + "x")}, {withBody(atLimit + "x"), chunked}, {withBody(gzipped(strings.Repeat(atLimit, 100), 9)), zipped},
		{withBody(strings.Repeat("[", 1000))}, {withBody("1e12345678901")},
		{withTarget("POST /" + strings.Repeat("p", identity.MaxEndpoint))}, {withTarget("POST " + strings.Repeat("/", identity.MaxPath+1))},
		{withHeader("Large", strings.Repeat("h", maxHead))},
	} {
		s.post("k", edits...).requireProblem(t, 413, protocol.TooLarge)
	}
	s.requireFree("k")

	first := s.post("k", withBody(atLimit))
	s.post("k", withBody(atLimit), chunked).requireReplayOf(t, first)
	s.post("k", withBody(gzipped(atLimit, 1)), zipped).requireReplayOf(t, first)
	assert.Equal(t, 201, s.post("", withBody(atLimit+"x"), withTarget("PUT /unprotected")).status)
}

func (s *service) dial() *net.TCPConn {
	conn, err := net.Dial("tcp", s.Listener.Addr().String())
	require.NoError(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	require.NoError(s.t, conn.SetDeadline(time.Now().Add(testPatience)))
	return conn.(*net.TCPConn)
}

// stall sends a request's head and one byte of its body.
func (s *service) stall(headers string) *net.TCPConn {
	conn := s.dial()
	_, err := fmt.Fprintf(conn, "POST /v1/charges HTTP/1.1\r\nHost: a\r\nContent-Length: 100\r\n%s\r\n{", headers)
	require.NoError(s.t, err)
	return conn
}

func readReply(t *testing.T, conn net.Conn) reply {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{status: response.StatusCode, header: response.Header, body: string(body), err: err}
}

func TestSlowOrCutBody(t *testing.T) {
	t.Parallel()
	runner := storetest.New(t)
	const keyed = "Idempotency-Key: k\r\nTenant: acme\r\n"
	g := newGate(t)
	hasty, patient := serve(t, runner, Config{ClientTimeout: time.Second}, g.charge), serve(t, runner, Config{}, charge)
	running := hasty.start("outlasts the timeout")
	receive(t, g.reached)

	slow, keyless, cut := hasty.stall(keyed), patient.stall(""), patient.stall(keyed)
	require.NoError(t, cut.CloseWrite())
	readReply(t, slow).requireProblem(t, 408, protocol.RequestTimeout)
	readReply(t, keyless).requireProblem(t, 400, protocol.MissingKey)
	readReply(t, cut).requireProblem(t, 400, protocol.MalformedPayload)
	hasty.requireFree("k")

	g.open()
	assert.Equal(t, 201, receive(t, running).status)
}

func TestRefusalReachesACallerThatIsStillSending(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{MaxBody: 1000}, charge)
	// net/http alone gives up on a body this large, and closes the connection.
	large := withBody(strings.Repeat("x", 512<<10))
	conn := s.dial()
	for range 2 {
		require.NoError(t, s.request("k", large).Write(conn))
		readReply(t, conn).requireProblem(t, 413, protocol.TooLarge)
	}
	// One that asks first is not told to go on.
	readReply(t, s.stall("Expect: 100-continue\r\n")).requireProblem(t, 400, protocol.MissingKey)
}

func TestObservedBodyThatIsCutStaysCut(t *testing.T) {
	t.Parallel()
	s := serve(t, storetest.New(t), Config{DefaultMode: Observe}, func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %v", body, err)
	})
	conn := s.stall("Idempotency-Key: k\r\nTenant: acme\r\n")
	require.NoError(t, conn.CloseWrite())
	assert.Equal(t, "{ unexpected EOF", readReply(t, conn).body)
}

func TestBufferedBytesAreBounded(t *testing.T) {
	t.Parallel()
	const size = 100_000
	g := newGate(t)
	s := serve(t, storetest.New(t), Config{MaxBody: size, MaxBuffered: 6 * size}, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Hold") != "" {
			g.pass()
		}
		charge(w, r)
	})
	large := withBody(strings.Repeat("x", size))
	var held []<-chan reply
	for i := range 3 {
		held = append(held, s.start(strconv.Itoa(i), large, withHeader("Hold", "1")))
		receive(t, g.reached)
	}
	s.post("large", large).requireProblem(t, 503, protocol.Overloaded)
	s.requireFree("large")
	assert.Equal(t, 201, s.post("small").status)

	g.open()
	for _, replies := range held {
		assert.Equal(t, 201, receive(t, replies).status)
	}
	for i := range 20 { // far more than the budget, had any of it leaked
		testenv.Await(t, func() bool { return s.post("later"+strconv.Itoa(i), large).status == 201 })
	}
}
