// Package bench measures fresh keys through a store: each is claimed and finished.
package bench

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
)

// refusalPause keeps callers of a store that refuses from spinning.
const refusalPause = 10 * time.Millisecond

const (
	tenant = "bench"
	// keyFormat makes a key as long as a UUID.
	keyFormat = "payment-%028d"
)

// Options describe the load.
type Options struct {
	Concurrency  int
	Duration     time.Duration
	ResponseSize int64
	// Steps, if set, makes each key a flow of that many.
	Steps int
	// Progress gets a line each second.
	Progress io.Writer
}

// Result is what a run measured. Latencies are within 1% of the true ones.
type Result struct {
	Concurrency   int     `json:"concurrency"`
	ResponseBytes int64   `json:"response_bytes"`
	Steps         int     `json:"steps,omitzero"`
	Seconds       float64 `json:"seconds"`
	Keys          int64   `json:"keys"`
	KeysPerSecond float64 `json:"keys_per_second"`
	Errors        int64   `json:"errors"`
	FirstError    string  `json:"first_error,omitzero"`
	Latency       Latency `json:"latency_ms"`
}

// Latency is the time from a call to its stored result, in milliseconds.
type Latency struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p999"`
	Max  float64 `json:"max"`
}

// Run calls the runner until the duration has passed or ctx ends.
func Run(ctx context.Context, runner *store.Runner, o Options) (Result, error) {
	var (
		next, keys, failures atomic.Int64
		firstError           atomic.Pointer[string]
		latencies            histogram
		callers              sync.WaitGroup
	)
	verdict := store.Verdict{Outcome: store.Executed, Response: store.Response{
		Status: http.StatusCreated, Header: http.Header{"Content-Type": {"application/json"}}, Body: body(o.ResponseSize),
	}}
	call := func(ctx context.Context, key string) error { return charge(ctx, runner, key, verdict) }
	if o.Steps > 0 {
		var err error
		if call, err = checkouts(runner, o); err != nil {
			return Result{}, err
		}
	}
	start := time.Now()
	stop := show.Progress(o.Progress, func() string {
		elapsed := time.Since(start)
		return fmt.Sprintf("%s of %s: %d keys, %.0f a second, %d errors",
			elapsed.Round(time.Second), o.Duration, keys.Load(), float64(keys.Load())/elapsed.Seconds(), failures.Load())
	})
	defer stop()
	for range o.Concurrency {
		callers.Go(func() {
			for ctx.Err() == nil {
				began := time.Now()
				if err := call(context.WithoutCancel(ctx), fmt.Sprintf(keyFormat, next.Add(1))); err == nil {
					keys.Add(1)
					latencies.add(time.Since(began))
				} else {
					failures.Add(1)
					firstError.CompareAndSwap(nil, new(err.Error()))
					time.Sleep(refusalPause)
				}
				if time.Since(start) >= o.Duration {
					return
				}
			}
		})
	}
	callers.Wait()
	seconds := time.Since(start).Seconds()
	firstError.CompareAndSwap(nil, new(""))
	return Result{
		Concurrency: o.Concurrency, ResponseBytes: o.ResponseSize, Steps: o.Steps, Seconds: seconds,
		Keys: keys.Load(), KeysPerSecond: float64(keys.Load()) / seconds, Errors: failures.Load(), FirstError: *firstError.Load(),
		Latency: Latency{latencies.at(0.5), latencies.at(0.9), latencies.at(0.99), latencies.at(0.999), latencies.at(1)},
	}, nil
}

func charge(ctx context.Context, runner *store.Runner, key string, verdict store.Verdict) error {
	request := store.Request{Tenant: tenant, Endpoint: "POST /v1/charges", Key: key, Fingerprint: sha256.Sum256([]byte(key))}
	result, err := runner.Do(ctx, request, func(context.Context) store.Verdict { return verdict })
	if err == nil && (result.Replayed || result.State != store.Completed) {
		return fmt.Errorf("key %s was not run as a fresh key", key)
	}
	return err
}

// body is random text, which no tier can shrink more than a real response.
func body(size int64) []byte {
	var text strings.Builder
	for int64(text.Len()) < size {
		text.WriteString(rand.Text())
	}
	return []byte(text.String()[:size])
}
