package contract

import (
	"compress/gzip"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest/testenv"
)

var httpBehaviours = []struct {
	name  string
	check func(site)
}{
	{"an answer decides its key", answerDecidesItsKey},
	{"a rerun keeps only the payment's own answer", rerunKeepsOnlyItsOwnAnswer},
	{"a rerun meets the first attempt at the provider", rerunMeetsTheFirstAttempt},
	{"a stricter validation hides no payment", stricterValidationHidesNoPayment},
	{"gRPC is refused before the claim", grpcIsRefused},
	{"a replay has an encoding that the retry accepts", replayHasAnAcceptedEncoding},
}

const chargesPath = "/charges"

var rerunRoute = server.Route{Pattern: chargesPath, Reconciler: server.Rerun, RerunWindow: time.Hour}

// script returns the request's header lines that make scripted give an answer, which is
// written like "409; Retry-After: 1".
func script(answer string) (lines []string) {
	for part := range strings.SplitSeq(answer, "; ") {
		lines = append(lines, "Script: "+part)
	}
	return lines
}

// scripted answers 201 unless the request has a script. Its body differs on each attempt.
func scripted(w http.ResponseWriter, r *http.Request) {
	status := http.StatusCreated
	if parts := r.Header["Script"]; parts != nil {
		status, _ = strconv.Atoi(parts[0])
		maps.Copy(w.Header(), headerOf(parts[1:]))
	}
	w.WriteHeader(status)
	fmt.Fprint(w, "attempt-", r.Header.Get(server.HeaderFence))
}

// free is the state of a key that has no record.
const free store.State = 0

func (s site) record(key string) store.Record {
	records, err := s.runner.Store().Find(s.Context(), key)
	if !assert.NoError(s, err) || len(records) == 0 {
		return store.Record{}
	}
	return records[0]
}

func (s site) assertReplay(first, retry response) {
	s.Helper()
	assert.Equal(s, Reply{Answer: first.Answer, Replayed: true}, retry.Reply)
	assert.Equal(s, first.status, retry.status)
}

func answerDecidesItsKey(s site) {
	const effect = "; Idempotency-Effect: "
	listed := server.Route{Pattern: chargesPath, FreeStatuses: []int{409}, DoubtStatuses: []int{202, 401}, FinalStatuses: []int{500}}
	byDefault, byLists := s.serve(server.Config{}, scripted), s.serve(server.Config{Routes: []server.Route{listed}}, scripted)
	for i, c := range []struct {
		port    port
		want    store.State
		answers []string
	}{
		{byDefault, store.Completed, []string{"200", "307", "302; Location: /login", "303; Location: /charges/", "307; Location: /receipts/7"}},
		{byDefault, store.Failed, []string{"400", "402", "409", "409; Stripe-Should-Retry: false", "500" + effect + "Final"}},
		{byDefault, free, []string{
			"401", "403; Www-Authenticate: Signature", "404", "405", "407", "421", "423", "425", "429",
			"409; Stripe-Should-Retry: true", "422; retry-after: 1", "400; Transient-Error: true", "503" + effect + "none", "200" + effect + "none",
			"307; Location: http://www.shop.test/charges", "308; Location: /charges/", "301; Location: " + strings.Replace(byDefault.url, "http", "https", 1) + chargesPath,
		}},
		{byDefault, store.InDoubt, []string{
			"408; Retry-After: 1", "500", "503; Retry-After: 1", "201" + effect + "unknown", "429" + effect + "nome", "429" + effect + "none, final",
		}},
		{byLists, free, []string{"409", "429"}},
		{byLists, store.InDoubt, []string{"202", "401"}},
		{byLists, store.Failed, []string{"500", "409" + effect + "final"}},
	} {
		for _, answer := range c.answers {
			key := fmt.Sprint(i, " ", answer)
			first := c.port.pay(key, script(answer)...)
			record := s.record(key)
			require.Equal(s, c.want, record.State, key)
			assert.Equal(s, answer[:3], strconv.Itoa(first.status), key)
			assert.Contains(s, first.Receipt, "attempt-", key)
			assert.Empty(s, first.header[server.HeaderEffect], key)

			told := ""
			switch retry := c.port.pay(key); c.want {
			case free:
				told = protocol.StateFree
				assert.Equal(s, Paid, retry.Ending, key)
				s.assertReplay(retry, c.port.pay(key))
			case store.InDoubt:
				told = protocol.StateInDoubt
				assert.Equal(s, protocol.OutcomeUnknown, retry.Code, key)
				assert.Equal(s, first.Receipt, string(record.Response.Body), "%s is kept for operators", key)
			default:
				s.assertReplay(first, retry)
			}
			if first.status < http.StatusInternalServerError {
				assert.Equal(s, told, first.header.Get(server.HeaderState), key)
			}
		}
	}
}

func rerunKeepsOnlyItsOwnAnswer(s site) {
	p := s.serve(server.Config{FinalStatuses: []int{402}, Routes: []server.Route{rerunRoute}}, scripted)
	p.pay("k", script("500")...)
	for _, answer := range []string{"409", "400", "429", "303; Location: /receipt", "500", "503; Idempotency-Effect: none"} {
		before := s.record("k")
		assert.Equal(s, protocol.OutcomeUnknown, p.pay("k", script(answer)...).Code, answer)
		after := s.record("k")
		assert.Equal(s, store.InDoubt, after.State, answer)
		assert.Greater(s, after.Fence, before.Fence, "%s is from a rerun", answer)
	}
	for _, answer := range []string{"201", "402", "409; Idempotency-Effect: final"} {
		p.pay(answer, script("500")...)
		settled := p.pay(answer, script(answer)...)
		assert.Equal(s, answer[:3], strconv.Itoa(settled.status))
		s.assertReplay(settled, p.pay(answer))
	}
}

func rerunMeetsTheFirstAttempt(s site) {
	g := newGate(s.T)
	var runs atomic.Int64
	p := s.serve(server.Config{MaxExecution: shortExecution, Routes: []server.Route{rerunRoute}}, func(w http.ResponseWriter, r *http.Request) {
		if runs.Add(1) > 1 {
			http.Error(w, "this key is in use", http.StatusConflict)
			return
		}
		g.pass()
		scripted(w, r)
	})
	require.Equal(s, protocol.OutcomeUnknown, p.pay("k").Code)
	require.Equal(s, protocol.OutcomeUnknown, p.pay("k").Code)
	g.open()
	testenv.Await(s.T, func() bool { return s.record("k").State == store.Completed })
	retry := p.pay("k")
	assert.True(s, retry.Replayed)
	assert.Equal(s, Paid, retry.Ending)
	assert.EqualValues(s, 2, runs.Load())
}

func stricterValidationHidesNoPayment(s site) {
	before := s.serve(server.Config{}, scripted)
	paid := before.pay("paid")
	before.pay("doubted", script("500")...)

	route := rerunRoute
	route.Validate = func(*http.Request, []byte) error { return errors.New("currency is missing") }
	after := s.serve(server.Config{Routes: []server.Route{route}}, scripted)
	s.assertReplay(paid, after.pay("paid"))
	assert.Equal(s, protocol.OutcomeUnknown, after.pay("doubted").Code)
	assert.Equal(s, protocol.InvalidPayload, after.pay("new").Code)
	assert.Equal(s, free, s.record("new").State)
}

func grpcIsRefused(s site) {
	p := s.serve(server.Config{}, scripted)
	for _, media := range []string{"application/grpc", "application/grpc-web+proto"} {
		refused := p.pay("k", "Content-Type: "+media)
		assert.Equal(s, http.StatusUnsupportedMediaType, refused.status)
		assert.Equal(s, protocol.UnsupportedProtocol, refused.Code)
	}
	assert.Equal(s, free, s.record("k").State)
}

func replayHasAnAcceptedEncoding(s site) {
	var compressed strings.Builder
	writer := gzip.NewWriter(&compressed)
	fmt.Fprint(writer, "receipt")
	require.NoError(s, writer.Close())
	p := s.serve(server.Config{}, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(s, "gzip", r.Header.Get("Accept-Encoding"), "only what can be undone is offered")
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Set("Content-Length", strconv.Itoa(compressed.Len()))
		fmt.Fprint(w, compressed.String())
	})
	first := p.pay("k", "Accept-Encoding: br, zstd, gzip")
	require.Equal(s, compressed.String(), first.Receipt)
	for _, accept := range []string{"gzip", "br, GZIP;q=0.5", "*"} {
		retry := p.pay("k", "Accept-Encoding: "+accept)
		s.assertReplay(first, retry)
		assert.Equal(s, "gzip", retry.header.Get("Content-Encoding"))
	}
	assert.Equal(s, "receipt", p.pay("k").Receipt)
	for _, accept := range []string{"identity", "br", "gzip; q=0, *", "*;q=0.0"} {
		retry := p.pay("k", "Accept-Encoding: "+accept)
		assert.Equal(s, "receipt", retry.Receipt, accept)
		assert.Empty(s, retry.header["Content-Encoding"])
	}
}
