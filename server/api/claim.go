package api

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/idem/idem/server/internal/bearer"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/record"
)

// The default and the bounds of a claim's members. openapi.yaml has them too.
const (
	defaultTTL  = 30 * time.Second
	maxWait     = 5 * time.Minute
	maxDuration = 24 * time.Hour
	maxEndpoint = 2048
	maxToken    = 255
)

// holder is the part of a body that says whose attempt it is about.
type holder struct {
	Token  string `json:"token"`
	Tenant string `json:"tenant"`
}

// check returns the grant under which the call acts.
func (h holder) check(g grant) (grant, error) {
	if h.Token == "" || len(h.Token) > maxToken {
		return "", protocol.Problemf(protocol.InvalidPayload, "Send a token of 1 to %d bytes: a random one for each attempt.", maxToken)
	}
	return g.narrow(h.Tenant)
}

type claimBody struct {
	holder
	Endpoint     string          `json:"endpoint"`
	Key          string          `json:"key"`
	Payload      jsontext.Value  `json:"payload"`
	HTTP         *httpContent    `json:"http"`
	Labels       protocol.Labels `json:"labels"`
	Flow         string          `json:"flow"`
	TTL          *float64        `json:"ttl_seconds"`
	Wait         *float64        `json:"wait_seconds"`
	MaxExecution *float64        `json:"max_execution_seconds"`
}

type granted struct {
	ID    store.ID `json:"id"`
	Fence int64    `json:"fence"`
	// Fingerprint is for a claim of an HTTP request, whose handler may need it for sqltx.
	Fingerprint store.Fingerprint `json:"fingerprint,omitzero"`
	// Steps are those of a flow that has been taken over.
	Steps []protocol.Step `json:"steps,omitzero"`
}

type answer struct {
	ID    store.ID `json:"id"`
	State string   `json:"state"`
	protocol.Response
}

// claim is a checked claimBody. It holds no payload while it waits, unless that is a flow's input.
type claim struct {
	store.Request
	token string
	ttl   time.Duration
	// ofHTTP tells that an HTTP request stood for the payload.
	ofHTTP bool
}

func (x *exchange) claim() error {
	c, err := x.readClaim()
	if err != nil {
		code := protocol.Overloaded
		if p, ok := errors.AsType[*protocol.Problem](err); ok {
			code = p.Code
		}
		x.runner.CountRequest(code.Outcome())
		return err
	}
	res, err := x.runner.Claim(x.r.Context(), c.Request, c.token, c.ttl)
	switch {
	case err != nil:
		return protocol.ProblemOf(err, res)
	case res.Resumed:
		flow, err := x.runner.Store().Get(x.r.Context(), res.ID)
		if err != nil {
			return protocol.NewProblem(protocol.StoreUnavailable, "")
		}
		return reply(x.w, http.StatusCreated, granted{ID: res.ID, Fence: res.Fence, Steps: protocol.StepsOf(&flow)})
	case res.State == store.Processing && !res.Replayed:
		grant := granted{ID: res.ID, Fence: res.Fence}
		if c.ofHTTP {
			grant.Fingerprint = c.Fingerprint
		}
		return reply(x.w, http.StatusCreated, grant)
	default:
		return reply(x.w, http.StatusOK, answer{ID: res.ID, State: res.State.String(), Response: replayOf(res.Response)})
	}
}

func replayOf(r store.Response) protocol.Response {
	// Work that was not HTTP may have left the status out.
	return protocol.ResponseOf(store.Response{Status: cmp.Or(r.Status, http.StatusOK), Header: protocol.Replayable(r.Header), Body: r.Body})
}

func (x *exchange) readClaim() (claim, error) {
	var body claimBody
	if err := decode(x, &body); err != nil {
		return claim{}, err
	}
	tenant, err := body.check(x.grant)
	if err == nil {
		err = checkScope(tenant, body.Endpoint, body.Key)
	}
	switch {
	case err != nil:
		return claim{}, err
	case body.HTTP != nil && (len(body.Payload) > 0 || body.Flow != ""):
		return claim{}, protocol.NewProblem(protocol.InvalidPayload, "Send http in place of a payload, and not for a flow.")
	case body.HTTP == nil && len(body.Payload) == 0:
		return claim{}, protocol.NewProblem(protocol.InvalidPayload, "Send a payload: the JSON that the work depends on, or null.")
	}
	c := claim{token: body.Token, ttl: defaultTTL, ofHTTP: body.HTTP != nil, Request: store.Request{
		Tenant: string(tenant), Endpoint: body.Endpoint, Key: body.Key,
		Wait: *x.cfg.Wait, MaxExecution: x.cfg.MaxExecution, Reconciler: x.cfg.Reconciler, Labels: store.Labels(body.Labels),
	}}
	if err := cmp.Or(
		setSeconds(&c.ttl, "ttl_seconds", body.TTL, time.Second, maxDuration),
		setSeconds(&c.Wait, "wait_seconds", body.Wait, 0, maxWait),
		setSeconds(&c.MaxExecution, "max_execution_seconds", body.MaxExecution, time.Second, maxDuration),
	); err != nil {
		return claim{}, err
	}
	if body.Flow != "" {
		if len(body.Payload) > record.MaxFlowInput {
			return claim{}, protocol.Problemf(protocol.TooLarge, "A flow's payload is stored, and may have %d bytes. Send a smaller one.", record.MaxFlowInput)
		}
		c.Flow, c.Input, c.Reconciler = body.Flow, body.Payload, ""
	}
	if err := checkUnshared(c, bearer.Token(x.r)); err != nil {
		return claim{}, err
	}
	c.Fingerprint, err = x.fingerprintOf(&body)
	return c, err
}

// checkScope returns what is wrong with the parts of a record's id.
func checkScope(tenant grant, endpoint, key string) error {
	switch {
	case tenant == anyTenant:
		return protocol.NewProblem(protocol.UnknownTenant, "This token serves every tenant. Name one in the member tenant.")
	case key == "":
		return protocol.NewProblem(protocol.MissingKey, "Send a key: one unique value for each operation, and the same value on every retry.")
	case endpoint == "" || len(endpoint) > maxEndpoint || strings.ContainsFunc(endpoint, unicode.IsControl):
		return protocol.Problemf(protocol.InvalidPayload,
			"Send an endpoint that names the operation, in 1 to %d bytes with no control character.", maxEndpoint)
	}
	return protocol.CheckKey(key)
}

// setSeconds sets field from an optional member.
func setSeconds(field *time.Duration, name string, seconds *float64, least, most time.Duration) error {
	if seconds == nil {
		return nil
	}
	if *seconds < least.Seconds() || *seconds > most.Seconds() {
		return protocol.Problemf(protocol.InvalidPayload, "Send %s from %v to %v, or leave it out.", name, least.Seconds(), most.Seconds())
	}
	*field = time.Duration(*seconds * float64(time.Second))
	return nil
}
