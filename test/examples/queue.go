package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/idem/idem/store/flow"
	"github.com/idem/idem/store/sqltx"
)

const redeliveryPause = 500 * time.Millisecond

type order struct {
	ID     string `json:"order"`
	Amount int64  `json:"amount"`
}

type receipt struct {
	Charge int64 `json:"charge"`
}

// consume charges each order of the topic once, and returns at its end. A file of
// lines stands in for a broker's partition, and a second file for its committed offset.
func consume(ctx context.Context, s *shop) error {
	// The charge commits together with its receipt, so a crash is settled with nobody's help.
	charge, err := flow.TxOnce(s.runner, "charge", s.effects, func(ctx context.Context, tx sqltx.PgxTx, o order) (r receipt, err error) {
		err = tx.QueryRow(ctx, `INSERT INTO charges (amount) VALUES ($1) RETURNING id`, o.Amount).Scan(&r.Charge)
		time.Sleep(s.delay)
		return r, err
	})
	if err != nil {
		return err
	}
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
		next, why := handle(ctx, charge, bytes.TrimSpace(messages[offset]))
		// Printing stands in for copying a parked message to a topic that people look at.
		fmt.Printf("offset %d: %s: %s\n", offset, next, why)
		if next == flow.Redeliver {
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

// handle says what becomes of a message, and why.
func handle(ctx context.Context, charge *flow.Flow[order, receipt], message []byte) (flow.Disposition, string) {
	var o order
	if json.Unmarshal(message, &o) != nil || o.Amount <= 0 {
		return flow.Park, "not an order"
	}
	// The key is the producer's. The offset won't do: a producer's retry has a new one.
	paid, err := charge.Run(ctx, o.ID, o)
	if err != nil {
		return flow.DispositionOf(err), err.Error()
	}
	return flow.Ack, fmt.Sprint("charge ", paid.Charge)
}
