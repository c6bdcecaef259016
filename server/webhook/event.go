package webhook

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"time"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/protocol"
	"github.com/idem/idem/store/record"
)

// maxReceipt is how much of a receiver's answer is read, so that its connection can be used again.
const maxReceipt = 64 << 10

// Event is the body that a receiver gets.
type Event struct {
	// EventID is the same each time that this event is sent, and is also the header webhook-id.
	EventID string           `json:"event_id"`
	Type    record.EventType `json:"type"`
	// At is when it happened. Events can arrive in any order.
	At time.Time `json:"at"`

	// ID is the record's, which the work got as Idempotency-Id.
	ID       store.ID     `json:"id"`
	Key      string       `json:"key"`
	Tenant   string       `json:"tenant"`
	Endpoint string       `json:"endpoint"`
	Labels   store.Labels `json:"labels"`
	Fence    int64        `json:"fence"`
	Flow     string       `json:"flow,omitzero"`
	// State is the key's after the event, or protocol.StateFree. For a late answer that the
	// record could not take, as in a conflict, State and Status are that answer's.
	State  string `json:"state"`
	Status int    `json:"status,omitzero"`
}

func eventOf(e *store.Event) Event {
	r := &e.Record
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s %d", r.ID, r.Fence, e.Type, e.At.UnixMicro()))
	out := Event{
		EventID: fmt.Sprintf("evt_%x", sum[:16]), Type: e.Type, At: e.At.UTC(),
		ID: r.ID, Key: r.Key, Tenant: r.Tenant, Endpoint: r.Endpoint, Labels: r.Labels, Fence: r.Fence, Flow: r.Flow,
		State: r.State.String(), Status: r.Status,
	}
	if e.Freed {
		out.State, out.Status = protocol.StateFree, 0
	}
	return out
}

// NewSender returns a function for store.RunnerConfig.Events. Any answer but a 2xx is an error,
// after which the store sends the event again.
func NewSender(cfg Config) (func(context.Context, store.Event) error, error) {
	s, err := newService(cfg, "a receiver")
	if err != nil {
		return nil, err
	}
	return s.send, nil
}

func (s *service) send(ctx context.Context, e store.Event) error {
	event := eventOf(&e)
	resp, err := post(ctx, s, event.EventID, event)
	if err != nil {
		return fmt.Errorf("calling the receiver: %w", err)
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, maxReceipt) // Only the status counts.
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("the receiver answered %d, not 2xx", resp.StatusCode)
	}
	return nil
}
