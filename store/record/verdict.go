package record

// Limits of a stored response. A larger one is recorded by its status alone.
const (
	MaxResponseBody   = 1 << 20
	MaxResponseHeader = 256 << 10
)

// MaxDoubtedResponse is how much a dead letter keeps of the answer that raised the doubt.
const MaxDoubtedResponse = 2 << 10

// MaxReason bounds a cause, a reason or a name, in bytes. An operator's longer reason is
// refused, and any other text is cut.
const MaxReason = 1024

// Response is the answer that every retry gets. Callers without HTTP can leave
// Status at 0 and Header empty.
type Response struct {
	Status int
	Header map[string][]string
	Body   []byte
}

// Size is what the response's header and body take when stored, within a few bytes.
func (r *Response) Size() (header, body int) {
	const perField = 4
	for name, values := range r.Header {
		header += len(name) + perField
		for _, value := range values {
			header += len(value) + perField
		}
	}
	return header, len(r.Body)
}

// Outcome is what an attempt did.
type Outcome uint8

// The outcomes. The zero value is the safe one.
const (
	Unknown  Outcome = iota // it may have had an effect: the key is held IN_DOUBT
	Executed                // it ran: the response is final
	NoEffect                // it did nothing and never will: the key is freed
)

func (o Outcome) String() string {
	switch o {
	case Executed:
		return "executed"
	case NoEffect:
		return "no_effect"
	default:
		return "unknown"
	}
}

// Verdict says how an attempt ended. The work, reconcilers and operators all
// give one. Its zero value means unknown.
type Verdict struct {
	Outcome Outcome
	// Response is replayed if the outcome is Executed, and kept for the operator
	// if it is Unknown. The store owns it from then on.
	Response Response
	// Discard keeps only the response's status. Retries get ErrResponseNotKept.
	Discard bool
	// Labels are added to the record's.
	Labels Labels
	// Fenced, with a reconciler's NoEffect, promises that the attempt can no longer take
	// effect. The verdict is then believed without the waiting rule.
	Fenced bool
	// Reason is shown to operators. It must hold no body and no credential.
	Reason string
}
