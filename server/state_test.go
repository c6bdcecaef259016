package server

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/storetest"
)

func TestASuccessorKeepsBuffersAndBreakers(t *testing.T) {
	t.Parallel()
	const size = 100_000
	g, runner := newGate(t), storetest.New(t)
	config := Config{MaxBody: size, MaxBuffered: 6 * size, Breaker: Breaker{Failures: 1, Cooldown: time.Hour}, State: &State{}}
	next := func() *service { return serve(t, runner, config, asTold(g)) }
	large, globex := withBody(strings.Repeat("x", size)), withHeader("Tenant", "globex")
	first := next()
	var held []<-chan reply
	for i := range 3 {
		held = append(held, first.start(strconv.Itoa(i), large, withHeader("Answer", "hold")))
		receive(t, g.reached)
	}
	first.post("failing", globex, withHeader("Answer", "503"))

	second := next()
	second.post("large", large).requireProblem(t, 503, protocol.Overloaded)
	second.post("new", globex).requireProblem(t, 502, protocol.UpstreamUnreachable)

	config.MaxBuffered, config.Breaker.Disabled = 12*size, true
	assert.Equal(t, http.StatusCreated, next().post("new", large, globex).status)
	g.open()
	for _, replies := range held {
		assert.Equal(t, http.StatusCreated, receive(t, replies).status)
	}
}
