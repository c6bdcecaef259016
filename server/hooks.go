package server

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/idem/idem/server/internal/fingerprint"
	"github.com/idem/idem/server/internal/identity"
	"github.com/idem/idem/server/internal/tenancy"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
)

// TenantFunc says whose request this is. Keys are separate for each tenant, and a
// replay skips the handler, so the function must authenticate the caller unless
// outer middleware has. The tenant is stored: return an account's id, which
// survives a refreshed token, and never the credential.
//
// An empty tenant or ErrUnknownTenant is answered with UNKNOWN_TENANT, and a *Refusal
// as it stands. Any other error means that the check could not be made: it is
// logged, and answered with TENANT_UNAVAILABLE.
//
// A rule of package tenant can be replaced while retries are outstanding, if its function
// is passed as it is. Any other function is code, which idem can't compare: see
// store.Config.TenantRule.
type TenantFunc func(*http.Request) (string, error)

// ErrUnknownTenant means that the request has no valid credentials. The text of an
// error that wraps it is shown to the caller.
var ErrUnknownTenant = tenancy.ErrRejected

// Refusal is an error with which a TenantFunc or a ValidateFunc chooses the whole
// answer, such as that of an authentication service.
type Refusal struct {
	// Status is from 300 to 599. Any other is sent as 403.
	Status int
	Header http.Header
	Body   []byte
}

// Is takes a Refusal for ErrUnknownTenant if it is about the caller's credential. A 404 or a
// 429, say, leaves open whose request it was.
func (r *Refusal) Is(target error) bool {
	status := r.status()
	return target == ErrUnknownTenant &&
		(status <= http.StatusUnauthorized || status == http.StatusForbidden)
}

func (r *Refusal) Error() string { return fmt.Sprintf("refused with status %d", r.Status) }

func (r *Refusal) status() int {
	if r.Status < 300 || r.Status > 599 {
		return http.StatusForbidden
	}
	return r.Status
}

// ValidateFunc checks a request before its key is claimed, so that a rejected one
// leaves no record. body is decompressed, and must not be changed.
//
// The error's text is shown to the caller, with MALFORMED_PAYLOAD if it wraps
// ErrMalformed and otherwise with INVALID_PAYLOAD. If the key has a record, the caller
// is answered from that instead. To keep a caller from a replay too, return a *Refusal
// that can't pass for a decline, such as a 401, 403 or 429.
type ValidateFunc func(r *http.Request, body []byte) error

// ErrMalformed means that a body does not parse.
var ErrMalformed = errors.New("malformed body")

// maxDetail bounds the part of a hook's error that the caller is shown.
const maxDetail = 1024

// identify turns a tenant function's error into the caller's answer.
func (x *exchange) identify(key string) (identity.Identity, error) {
	id, err := x.match.Identify(x.forHook(), key)
	switch {
	case x.body.err != nil:
		return id, x.body.err
	case err == ErrUnknownTenant: //nolint:errorlint // the bare error has nothing to add
		return id, protocol.NewProblem(protocol.UnknownTenant, "")
	case err == nil || isAnswer(err):
		return id, err
	case errors.Is(err, ErrUnknownTenant):
		if challenge, ok := errors.AsType[*tenancy.Challenge](err); ok {
			x.w.Header().Set("WWW-Authenticate", challenge.Header)
		}
		return id, protocol.NewProblem(protocol.UnknownTenant, detail(err, "Send the request again with valid credentials and the same key."))
	}
	if x.r.Context().Err() == nil {
		x.log.ErrorContext(x.r.Context(), "cannot tell a request's tenant", "route", x.route.Pattern, "error", err)
	}
	return id, protocol.NewProblem(protocol.TenantUnavailable, "")
}

func (x *exchange) validate() error {
	if x.route.Validate == nil {
		return nil
	}
	if err := x.loadPlain(); err != nil {
		return err
	}
	return invalid(x.route.Validate(x.forHook(), x.body.plain))
}

// invalid turns the error of a hook that checks a request into the caller's answer.
func invalid(err error) error {
	const next = "Correct the request and send it again, with the same key."
	switch {
	case err == nil || isAnswer(err):
		return err
	case errors.Is(err, fingerprint.ErrLimit):
		return overLimit(err)
	case errors.Is(err, ErrMalformed):
		return protocol.NewProblem(protocol.MalformedPayload, detail(err, next))
	default:
		return protocol.NewProblem(protocol.InvalidPayload, detail(err, next))
	}
}

// isAnswer reports whether a hook's error already says what the caller gets.
func isAnswer(err error) bool {
	_, isProblem := errors.AsType[*protocol.Problem](err)
	_, isRefusal := errors.AsType[*Refusal](err)
	return isProblem || isRefusal
}

// turnsCallerAway reports whether err is a Refusal that is about the caller or the moment,
// such as a 403 or a redirect to a login page. Nobody takes that for a decline and pays
// again, and answering from the record in its place could leak a response.
func turnsCallerAway(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	if !ok {
		return false
	}
	outcome, _ := protocol.Policy(nil).Judge(protocol.Answer{Status: refusal.status(), Header: protocol.EndToEnd(refusal.Header)})
	return outcome != store.Executed || refusal.status() < http.StatusBadRequest
}

func detail(cause error, next string) string {
	text := cause.Error()
	if len(text) > maxDetail {
		text = strings.ToValidUTF8(text[:maxDetail], "") + "…"
	}
	return strings.TrimSuffix(text, ".") + ". " + next
}
