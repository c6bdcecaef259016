package keyapi

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/api"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

// run is one holder of the flow with the key "k".
type run struct {
	caller
	reply
	token string
}

func newFlow(t *testing.T) run {
	t.Parallel()
	return serve(t, storetest.New(t), api.Config{}).takeFlow("first")
}

func (c caller) takeFlow(token string) run {
	got := c.claim(token, object{"flow": "checkout"})
	require.Equal(c.t, http.StatusCreated, got.HTTP, got.Raw)
	return run{c, got, token}
}

func (r run) begin(name string, more ...object) reply {
	body := object{"token": r.token, "max_execution_seconds": 1}
	for _, changes := range more {
		body = body.with(changes)
	}
	return r.post("/v1/claims/"+r.ID+"/steps/"+name, body)
}

func (r run) end(name string, verdict object) reply {
	return r.post("/v1/claims/"+r.ID+"/steps/"+name+"/finish", verdict.with(object{"token": r.token}))
}

var stepDone = object{"outcome": "executed", "result": object{"hold": 9007199254740993}}

func (r run) step(name string) {
	require.Equal(r.t, http.StatusCreated, r.begin(name).HTTP)
	require.Equal(r.t, http.StatusOK, r.end(name, stepDone).HTTP)
}

func (r run) stop() {
	require.Equal(r.t, "PROCESSING", r.finish(r.ID, r.token, pending).State)
}

func (c caller) resume(token string) reply {
	return c.post("/v1/flows/checkout/resume", object{"token": token})
}

func TestAFlowIsResumedFromItsSteps(t *testing.T) {
	first := newFlow(t)
	begun := first.begin("reserve")
	assert.Equal(t, begun, first.begin("reserve"), "a repeat")
	first.end("reserve", stepDone)
	assert.Equal(t, http.StatusOK, first.end("reserve", stepDone).HTTP, "a repeat")
	assert.Equal(t, http.StatusNoContent, first.resume("too soon").HTTP)
	assert.Equal(t, "PROCESSING", first.finish(first.ID, first.token, noEffect).State, "no finish frees it")

	assert.Equal(t, http.StatusNoContent, first.as("globex-token").resume("stranger").HTTP)
	second := run{first.caller, first.resume("second"), "second"}
	require.Equal(t, http.StatusCreated, second.HTTP)
	assert.Equal(t, second.reply, first.resume("second"), "a repeat")
	assert.Greater(t, second.Fence, first.Fence)
	assert.Equal(t, `acme k {"amount":50} [{reserve done}]`, fmt.Sprint(second.Tenant, " ", second.Key, " ", string(second.Payload), " ", second.Steps))

	assert.Equal(t, "CLAIM_LOST", first.begin("charge").Code)
	assert.Equal(t, "CLAIM_LOST", run{first.as("globex-token"), second.reply, "second"}.begin("reserve").Code)
	stored := second.begin("reserve")
	assert.Equal(t, http.StatusOK, stored.HTTP)
	assert.Equal(t, `{"hold":9007199254740993}`, string(stored.Result))
	assert.Equal(t, begun.StepID, stored.StepID)
	second.step("charge")
	assert.Equal(t, "COMPLETED", second.finish(second.ID, "second", executed).State)
	assert.Equal(t, "ch_1", first.claim("third", object{"flow": "checkout"}).Body)
	assert.Equal(t, "[{reserve done} {charge done}]", fmt.Sprint(first.get(first.ID).Steps))
}

func TestALateResultIsAConflictOnlyIfItsRunBeganTheStep(t *testing.T) {
	for _, when := range []string{"unfinished", "finished", "archived"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			runner := storetest.New(t, storetest.WithRunnerConfig(func(c *store.RunnerConfig) {
				if when == "archived" {
					c.HotWindow = time.Second
				}
			}))
			first := serve(t, runner, api.Config{}).takeFlow("first")
			id, err := record.ParseID(first.ID)
			require.NoError(t, err)
			first.begin("charge")
			first.stop()
			second := first.takeFlow("second")
			require.Equal(t, http.StatusOK, second.end("charge", noEffect.with(object{"fenced": true})).HTTP)
			require.Equal(t, http.StatusCreated, second.begin("charge").HTTP)
			second.stop()
			looker := first.takeFlow("looker")
			require.Equal(t, "OUTCOME_UNKNOWN", looker.begin("charge").Code)
			looker.stop()
			if when != "unfinished" {
				last := first.takeFlow("last")
				last.end("charge", stepDone)
				require.Equal(t, "COMPLETED", last.finish(last.ID, "last", executed).State)
			}
			testenv.Await(t, func() bool {
				found, err := runner.Store().Get(t.Context(), id)
				return err == nil && found.Archived == (when == "archived")
			})
			conflicts := func() int {
				log, err := runner.Store().Log(t.Context(), id)
				require.NoError(t, err)
				return len(slices.DeleteFunc(log, func(e store.LogEntry) bool { return e.Kind != store.LogConflict }))
			}

			assert.Equal(t, "CLAIM_LOST", looker.end("charge", stepDone).Code)
			second.end("charge", stepDone)
			assert.Zero(t, conflicts(), "a look-up and the latest beginning speak of one effect")
			for range 2 {
				assert.Equal(t, "CLAIM_LOST", first.end("charge", stepDone).Code)
			}
			assert.Equal(t, 1, conflicts())
		})
	}
}

func TestAStepInDoubtNeedsATicket(t *testing.T) {
	first := newFlow(t)
	begun := first.begin("charge", object{"max_execution_seconds": 3})
	first.stop()
	second := first.takeFlow("second")
	assert.Equal(t, "[{charge begun}]", fmt.Sprint(second.Steps))
	assert.Equal(t, "TOO_EARLY", second.end("charge", noEffect).Code)
	doubt := second.begin("charge")
	assert.Equal(t, "OUTCOME_UNKNOWN "+begun.StepID, doubt.Code+" "+doubt.StepID)
	assert.Equal(t, "TOO_EARLY", second.end("charge", noEffect.with(object{"ticket": "guessed"})).Code)
	assert.Equal(t, "OUTCOME_UNKNOWN", second.begin("ship").Code)

	testenv.Await(t, func() bool { doubt = second.begin("charge"); return doubt.Ticket != "" })
	settled := noEffect.with(object{"ticket": doubt.Ticket})
	require.Equal(t, http.StatusOK, second.end("charge", settled).HTTP)
	require.Equal(t, http.StatusCreated, second.begin("charge").HTTP)

	// A delayed copy of that verdict meets the new beginning, and then its doubt.
	second.end("charge", settled)
	assert.Equal(t, "[{charge begun}]", fmt.Sprint(second.get(second.ID).Steps))
	second.end("charge", pending)
	second.begin("charge")
	assert.Equal(t, "TOO_EARLY", second.end("charge", settled).Code)
	assert.Equal(t, "TOO_EARLY", second.end("charge", noEffect.with(object{"fenced": true})).Code)
	assert.Equal(t, "CLAIM_LOST", first.end("charge", stepDone).Code, "a result is stored only over its own beginning")

	second.end("charge", stepDone)
	assert.Equal(t, "COMPLETED", second.finish(second.ID, "second", executed).State)
}

func TestAFlowDoesNotFinishPastAStepWithNoResult(t *testing.T) {
	first := newFlow(t)
	first.begin("charge")
	assert.Equal(t, "OUTCOME_UNKNOWN", first.finish(first.ID, first.token, executed).Code)
	assert.Equal(t, http.StatusOK, first.end("charge", noEffect).HTTP, "the step's own verdict counts, though it is late")

	second := first.takeFlow("second")
	second.begin("charge")
	second.end("charge", noEffect)
	assert.Equal(t, "OUTCOME_UNKNOWN", second.begin("charge").Code)
	assert.Equal(t, "OUTCOME_UNKNOWN", second.begin("ship").Code)
	assert.Equal(t, "OUTCOME_UNKNOWN", second.finish(second.ID, "second", executed).Code)
}

func TestAReusedTokenGetsNoSecondBeginning(t *testing.T) {
	first := newFlow(t)
	first.begin("charge")
	first.stop()
	again := first.takeFlow(first.token)
	assert.Equal(t, "OUTCOME_UNKNOWN", again.begin("charge").Code)
	assert.Equal(t, "TOO_EARLY", again.end("charge", noEffect).Code)
}

func TestARerunWindowBeginsAStepAgain(t *testing.T) {
	first, window := newFlow(t), object{"rerun_window_seconds": 3600}
	first.begin("charge", window)
	first.stop()
	second := first.takeFlow("second")
	assert.Contains(t, second.begin("charge", window).Raw, `"rerun":true`)
	second.end("charge", noEffect)
	assert.Equal(t, "[{charge begun}]", fmt.Sprint(second.get(second.ID).Steps), "the first beginning is still unknown")
}

func TestAFlowWithNoStepIsFreed(t *testing.T) {
	first := newFlow(t)
	for range 2 {
		assert.Equal(t, "FREE", first.finish(first.ID, first.token, pending).State)
	}
	assert.Equal(t, "CLAIM_LOST", first.begin("charge").Code)
}

func TestAFlowsLimits(t *testing.T) {
	first := newFlow(t)
	assert.Equal(t, "REQUEST_TOO_LARGE", first.claim("t", object{"key": "big", "flow": "checkout", "payload": strings.Repeat("x", 512<<10)}).Code)
	plain := run{first.caller, first.claim("plain", object{"key": "no flow"}), "plain"}
	assert.Equal(t, "INVALID_PAYLOAD", plain.begin("charge").Code)
	assert.Equal(t, "INVALID_PAYLOAD", first.end("never-begun", stepDone).Code)

	first.begin("export")
	assert.Equal(t, "REQUEST_TOO_LARGE", first.end("export", object{"outcome": "executed", "result": strings.Repeat("x", 64<<10)}).Code)
	assert.Equal(t, "[{export done}]", fmt.Sprint(first.get(first.ID).Steps))
	assert.Equal(t, "IN_DOUBT", first.finish(first.ID, first.token, pending).State)
}

func TestAStepIsToldItsTimeAndWhoseDoubtItMeets(t *testing.T) {
	first := newFlow(t)
	assert.InDelta(t, 60, first.begin("charge", object{"max_execution_seconds": 600}).MaxExecution, 0, "the flow's is the most")
	first.stop()
	assert.Equal(t, first.Fence, first.takeFlow("second").begin("charge").Fence)
}

func TestADoubtThatNobodyCanLookUpIsADeadLetterAtOnce(t *testing.T) {
	first := newFlow(t)
	first.begin("charge", object{"no_lookup": true})
	assert.Equal(t, "IN_DOUBT", first.finish(first.ID, first.token, pending).State)
	assert.Equal(t, "OUTCOME_UNKNOWN", first.claim("second", object{"flow": "checkout"}).Code)
}
