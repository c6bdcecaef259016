package client_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/client"
	"github.com/idem/idem/store/protocol"
)

// step is how a scripted server treats one try.
type step func(*http.Request) (*http.Response, error)

// script plays its steps in order, and then repeats the last one.
type script struct {
	steps []step
	seen  []string
	at    []time.Time
}

func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
	}
	s.seen = append(s.seen, r.Header.Get(client.KeyHeader)+" "+string(body))
	s.at = append(s.at, time.Now())
	return s.steps[min(len(s.seen), len(s.steps))-1](r)
}

func answer(status int, body string, header ...string) step {
	return func(*http.Request) (*http.Response, error) {
		resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}
		for i := 0; i < len(header); i += 2 {
			resp.Header.Set(header[i], header[i+1])
		}
		return resp, nil
	}
}

var errReset = errors.New("connection reset")

func lost(*http.Request) (*http.Response, error) { return nil, errReset }

func cutShort(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusCreated, Body: io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))}, nil
}

func hang(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

// pay sends a body that can be read only once.
func pay(ctx context.Context, t *testing.T, s *script, method, key string) (int, string, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://api.test/v1/charges", io.MultiReader(strings.NewReader("amount=5")))
	require.NoError(t, err)
	req.Header.Set(client.KeyHeader, key)
	resp, err := (&client.Transport{Base: s}).RoundTrip(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(body), err
}

func TestRetriesWithTheSameKeyAndBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		big := strings.Repeat("x", 3<<20)
		s := &script{steps: []step{
			lost, cutShort, hang, answer(503, ""), answer(500, ""), answer(429, ""),
			answer(409, "", "Retry-After", "1"), answer(201, big),
		}}
		status, body, err := pay(t.Context(), t, s, http.MethodPost, "k")
		require.NoError(t, err)
		assert.Equal(t, 201, status)
		assert.True(t, body == big, "the whole body arrives")
		require.Len(t, s.seen, len(s.steps))
		for _, seen := range s.seen {
			assert.Equal(t, "k amount=5", seen)
		}
	})
}

func TestFinalAnswersAreNotRetried(t *testing.T) {
	for _, final := range []step{
		answer(402, ""), answer(401, ""), answer(409, ""), answer(410, ""), answer(422, ""),
		answer(500, "", "Idempotent-Replayed", "true"), answer(409, "", "Idempotent-Replayed", "true", "Stripe-Should-Retry", "true"),
		answer(503, "", "Stripe-Should-Retry", "false", "Retry-After", "1"), answer(403, "", "Idempotency-State", "FREE"),
		answer(202, "", "Retry-After", "1"), answer(303, "", "Retry-After", "1"),
	} {
		s := &script{steps: []step{final, answer(201, "")}}
		status, _, err := pay(t.Context(), t, s, http.MethodPost, "k")
		require.NoError(t, err)
		assert.Len(t, s.seen, 1, "status %d", status)
	}
}

func TestAnswersThatAskForARetryGetOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for i, first := range []step{
			answer(409, "", "Stripe-Should-Retry", "true"), answer(400, "", "Transient-Error", "true"),
			answer(403, "", "Retry-After", "2"), answer(409, "", "Idempotency-State", "IN_DOUBT"),
		} {
			status, _, err := pay(t.Context(), t, &script{steps: []step{first, answer(201, "")}}, http.MethodPost, "k")
			require.NoError(t, err)
			assert.Equal(t, 201, status, "case %d", i)
		}
	})
}

func TestNoErrorOfIdemsIsADecline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, code := range protocol.Codes() {
			refusal := func(*http.Request) (*http.Response, error) {
				w := httptest.NewRecorder()
				protocol.NewProblem(code, "").Write(w)
				return w.Result(), nil
			}
			resp, _ := refusal(nil)
			want := client.Unknown
			if code == protocol.KeyCancelled {
				want = client.Failed // It is the one error which shows that no try ran, and none will.
			}
			assert.Equal(t, want, client.OutcomeOf(resp), code)
			require.NoError(t, resp.Body.Close())

			status, _, err := pay(t.Context(), t, &script{steps: []step{refusal, answer(201, "")}}, http.MethodPost, "k")
			require.NoError(t, err)
			assert.Equal(t, code.Retryable(), status == 201, code)
		}
	})
}

func TestRetryAfterIsAwaitedWithJitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{steps: []step{answer(503, "doubt", "Retry-After", "20")}}
		status, body, err := pay(t.Context(), t, s, http.MethodPost, "k")
		require.NoError(t, err)
		assert.Equal(t, 503, status, "the last answer is returned")
		assert.Equal(t, "doubt", body)
		gaps := map[time.Duration]bool{}
		for i := 1; i < len(s.at); i++ {
			gap := s.at[i].Sub(s.at[i-1])
			assert.True(t, gap >= 20*time.Second && gap <= 25*time.Second, "gap %v", gap)
			gaps[gap] = true
		}
		assert.Greater(t, len(gaps), 1)
		assert.LessOrEqual(t, time.Since(s.at[0]), client.DefaultMaxElapsed)

		date := time.Now().Add(time.Minute).UTC().Format(http.TimeFormat)
		s = &script{steps: []step{answer(429, "", "Retry-After", date), answer(201, "")}}
		_, _, err = pay(t.Context(), t, s, http.MethodPost, "k")
		require.NoError(t, err)
		assert.GreaterOrEqual(t, s.at[1].Sub(s.at[0]), 59*time.Second)
	})
}

func TestNoAnswerIsAnUnknownOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, _, err := pay(t.Context(), t, &script{steps: []step{lost}}, http.MethodPost, "k")
		assert.ErrorIs(t, err, client.ErrOutcomeUnknown)
		assert.ErrorIs(t, err, errReset)

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		_, _, err = pay(ctx, t, &script{steps: []step{answer(503, "", "Retry-After", "30")}}, http.MethodPost, "k")
		assert.ErrorIs(t, err, client.ErrOutcomeUnknown)
		assert.ErrorIs(t, err, context.Canceled)
	})
}

func TestNoKeyIsInvented(t *testing.T) {
	s := &script{steps: []step{lost}}
	_, _, err := pay(t.Context(), t, s, http.MethodPost, "")
	assert.ErrorIs(t, err, client.ErrNoKey)
	assert.Empty(t, s.seen)

	_, _, err = pay(t.Context(), t, s, http.MethodPut, "")
	assert.Equal(t, errReset, err)
	assert.Equal(t, []string{" amount=5"}, s.seen)
}

func TestOutcomeOf(t *testing.T) {
	problem := func(status int, body string) step {
		return answer(status, body, "Content-Type", "application/problem+json")
	}
	for want, answers := range map[client.Outcome][]step{
		client.Succeeded: {
			answer(201, "{}"), answer(200, "", "Idempotent-Replayed", "true"), answer(202, "", "Retry-After", "1"),
			problem(410, `{"code":"RESPONSE_EXPIRED","original_status":201}`), answer(410, `{"code":"RESPONSE_NOT_KEPT","original_status":201}`),
		},
		client.Failed: {
			answer(402, "{}"), answer(402, "declined"), answer(403, "", "Idempotent-Replayed", "true"), answer(500, "", "Idempotent-Replayed", "true"),
			answer(404, "", "Idempotent-Replayed", "true"), answer(409, "", "Idempotent-Replayed", "true", "Retry-After", "1"),
			answer(402, `{"error":"declined"}`, "Stripe-Should-Retry", "false"), problem(402, `{"error":{"type":"card_error"}}`),
			problem(402, `{"code":51}`), problem(410, `{"code":"RESPONSE_NOT_KEPT","original_status":402}`),
		},
		client.Unknown: {
			answer(303, "", "Idempotent-Replayed", "true"), answer(307, "", "Idempotent-Replayed", "true"),
			problem(410, `{"code":"RESPONSE_EXPIRED","original_status":302}`), problem(410, `{"code":"RESPONSE_NOT_KEPT"}`),
			answer(402, "", "Idempotency-State", "FREE"), answer(409, "", "Idempotency-State", "IN_DOUBT"),
			answer(409, "", "Stripe-Should-Retry", "true"), answer(400, "", "Transient-Error", "true"), answer(402, "", "Retry-After", "1"),
			answer(409, "", "Retry-After", "1", "Stripe-Should-Retry", "false"), answer(405, ""), answer(413, ""), answer(423, ""),
			problem(409, `{"code":"OF_A_LATER_RELEASE","error":{"type":"idempotency_error"}}`),
			answer(302, ""), answer(401, ""), answer(403, ""), answer(404, ""), answer(429, ""), answer(500, ""), answer(503, "{}"),
			problem(409, `{"code":"REQUEST_IN_FLIGHT"}`), problem(422, `{"code":"PAYLOAD_MISMATCH"}`), problem(422, `{"co`),
			problem(409, `{"code":"CLAIM_LOST"}`), problem(400, `{"code":"INVALID_REQUEST"}`),
			answer(409, `{"code":"REQUEST_IN_FLIGHT"}`, "Content-Type", "application/json"),
		},
	} {
		for _, next := range answers {
			resp, _ := next(nil)
			assert.Equal(t, want, client.OutcomeOf(resp), "status %d", resp.StatusCode)
			same, _ := next(nil)
			body, _ := io.ReadAll(resp.Body)
			wantBody, _ := io.ReadAll(same.Body)
			assert.Equal(t, wantBody, body, "the body is put back")
			assert.NoError(t, errors.Join(resp.Body.Close(), same.Body.Close()))
		}
	}
	assert.Equal(t, client.Unknown, client.OutcomeOf(nil))
}
