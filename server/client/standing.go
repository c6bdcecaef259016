package client

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/record"
)

// Standing is where a key stands, as the server tells it.
type Standing struct {
	// State is FREE, PROCESSING, IN_DOUBT, COMPLETED, FAILED or CANCELLED.
	State string
	// ID is the record's, for support. Status is that of the key's answer, once it has run.
	ID     string
	Status int
}

// Outcome tells whether the standing is final. A free key's is not, since its request may
// still be on its way: Cancel makes sure.
func (s Standing) Outcome() Outcome {
	switch s.State {
	case record.Cancelled.String():
		return Failed
	case record.Completed.String(), record.Failed.String():
		return storedOutcome(s.Status)
	}
	return Unknown
}

// Status asks where the key of a payment stands, on a route with self-service. payment is the
// request as it was or would be sent, and needs no body: its method, URL and headers say
// which key is meant. If the route takes its key from the body, put that key in KeyHeader.
// Nothing reaches the API itself.
func Status(client *http.Client, payment *http.Request) (Standing, error) {
	return ask(client, payment, http.MethodGet, protocol.StatusPath)
}

// Cancel is Status, after making a free key CANCELLED for good. Only that state means that the
// payment was not made and never will be. After an error, call it again.
func Cancel(client *http.Client, payment *http.Request) (Standing, error) {
	return ask(client, payment, http.MethodPost, protocol.CancelPath)
}

func ask(client *http.Client, payment *http.Request, method, path string) (Standing, error) {
	target := url.URL{
		Scheme: payment.URL.Scheme, User: payment.URL.User, Host: payment.URL.Host, Path: path,
		RawQuery: url.Values{"endpoint": {payment.Method + " " + payment.URL.RequestURI()}}.Encode(),
	}
	question, err := http.NewRequestWithContext(payment.Context(), method, target.String(), nil)
	if err != nil {
		return Standing{}, err
	}
	question.Host = payment.Host
	for name, values := range payment.Header {
		if !strings.HasPrefix(name, "Content-") {
			question.Header[name] = values
		}
	}
	resp, err := client.Do(question)
	if err != nil {
		return Standing{}, err
	}
	defer resp.Body.Close()
	var answer struct {
		protocol.Standing
		Code   protocol.Code
		Detail string
	}
	err = json.NewDecoder(io.LimitReader(resp.Body, maxProblem)).Decode(&answer)
	switch {
	case answer.Code != "":
		return Standing{}, &protocol.Problem{Code: answer.Code, Detail: answer.Detail}
	case err != nil || resp.StatusCode != http.StatusOK || answer.ID == record.ID{}:
		return Standing{}, fmt.Errorf("the answer to %s, with status %d, is not idem's", path, resp.StatusCode)
	}
	return Standing{State: answer.State, ID: answer.ID.String(), Status: answer.Status}, nil
}
