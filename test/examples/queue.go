package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/idem/idem/store"
)

const redeliveryPause = 500 * time.Millisecond

type order struct {
	ID     string `json:"order"`
	Amount int64  `json:"amount"`
}

// consume charges each order of the topic once, and returns at its end. A file of
// lines stands in for a broker's partition, and a second file for its committed offset.
func consume(ctx context.Context, s *shop) error {
	topic, err := os.ReadFile(s.topic)
	if err != nil {
		return err
	}
	committed, err := os.ReadFile(s.topic + ".offset")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// A lost or torn offset is harmless: the orders before it are replayed, not charged.
	offset, _ := strconv.ParseUint(string(committed), 10, 31)

	messages := slices.Collect(bytes.Lines(bytes.TrimPrefix(topic, []byte("\ufeff"))))
	for int(offset) < len(messages) && ctx.Err() == nil {
		outcome, commit := s.handle(ctx, bytes.TrimSpace(messages[offset]))
		fmt.Printf("offset %d: %s\n", offset, outcome)
		if !commit {
			time.Sleep(redeliveryPause)
			continue
		}
		offset++
		if err := os.WriteFile(s.topic+".offset", strconv.AppendUint(nil, offset, 10), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// handle reports whether the message's offset may be committed: only once its key has
// a final answer, or can never get one from this message.
func (s *shop) handle(ctx context.Context, message []byte) (outcome string, commit bool) {
	var o order
	if json.Unmarshal(message, &o) != nil || o.Amount <= 0 {
		return "parked: not an order", true
	}
	result, err := s.effects.Do(ctx, s.runner, store.Request{
		// The key is the producer's. The offset won't do: a producer's retry has a new one.
		Tenant: "shop", Endpoint: "orders", Key: o.ID,
		Fingerprint: sha256.Sum256(strconv.AppendInt(nil, o.Amount, 10)),
		Wait:        store.DefaultWait,
	}, s.charge(o.Amount))
	switch {
	case err == nil && result.Replayed:
		return "replayed " + string(result.Response.Body), true
	case err == nil:
		return "charged " + string(result.Response.Body), true
	case errors.Is(err, store.ErrResponseExpired), errors.Is(err, store.ErrResponseNotKept):
		return "charged long ago", true
	case errors.Is(err, store.ErrMismatch), errors.Is(err, store.ErrInvalid):
		// A real consumer would first copy it to a topic that people look at.
		return "parked: " + err.Error(), true
	default:
		// In flight, in doubt, rolled back or unavailable. It may still need to run, and
		// only another delivery would run it.
		return "will try again: " + err.Error(), false
	}
}
