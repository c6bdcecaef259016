package api_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server/api"
	"github.com/idem/idem/server/internal/contract"
	"github.com/idem/idem/store/protocol"
)

func TestContract(t *testing.T) {
	tokens, err := api.ParseTokens("acme-token acme\nglobex-token globex\n")
	require.NoError(t, err)
	contract.Run(t, contract.FrontEnd{Remote: true, Start: func(t *testing.T, setup contract.Setup) contract.Caller {
		handler, err := api.New(setup.Runner, api.Config{Tokens: tokens, Wait: &setup.Wait, MaxExecution: setup.MaxExecution})
		require.NoError(t, err)
		srv := httptest.NewServer(handler)
		t.Cleanup(srv.Close)
		return worker{srv, setup.Work}.once
	}})
}

var outcomes = map[contract.Ending]string{
	contract.Paid: "executed", contract.Declined: "executed", contract.TurnedAway: "no_effect", contract.Errored: "pending",
}

// worker is a program that uses the key API.
type worker struct {
	srv  *httptest.Server
	work contract.Work
}

// once claims the key, runs the work if it may, and finishes.
func (w worker) once(ctx context.Context, call contract.Call) (contract.Reply, error) {
	token := rand.Text()
	claim, err := w.post(ctx, call, "/v1/claims", map[string]any{
		"endpoint": call.Operation, "key": call.Key, "payload": call.Amount, "token": token, "ttl_seconds": 600,
	})
	switch {
	case err != nil || claim.Code != "":
		return contract.Reply{Code: claim.Code, Detail: claim.Detail}, err
	case !claim.granted:
		return contract.Reply{Answer: contract.AnswerOf(claim.Status, claim.Body), Replayed: true}, nil
	}
	answer := w.work()
	finish, err := w.post(ctx, call, "/v1/claims/"+claim.ID+"/finish", map[string]any{
		"token": token, "outcome": outcomes[answer.Ending], "status": contract.Statuses[answer.Ending], "body": answer.Receipt,
	})
	if finish.Code != "" {
		err = fmt.Errorf("the finish got %s: %s", finish.Code, finish.Detail)
	}
	return contract.Reply{Answer: answer}, err
}

type reply struct {
	ID, Body, Detail string
	Code             protocol.Code
	Status           int
	granted          bool
}

func (w worker) post(ctx context.Context, call contract.Call, path string, members map[string]any) (got reply, err error) {
	body, err := json.Marshal(members)
	if err != nil {
		return got, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, w.srv.URL+path, bytes.NewReader(body))
	if err != nil {
		return got, err
	}
	req.Header.Set("Authorization", "Bearer "+call.Tenant+"-token")
	resp, err := w.srv.Client().Do(req)
	if err != nil {
		return got, err
	}
	defer resp.Body.Close()
	got.granted = resp.StatusCode == http.StatusCreated
	err = json.NewDecoder(resp.Body).Decode(&got)
	return got, err
}
