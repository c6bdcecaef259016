// Command dbos runs the flow of "idem bench --steps" on DBOS Transact, and prints its figures in
// the same JSON. It is a module outside go.work, so that DBOS changes no version that idem is
// tested with.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

var (
	database    = flag.String("database", "", "PostgreSQL's URL")
	concurrency = flag.Int("concurrency", 256, "callers at a time")
	duration    = flag.Duration("duration", 10*time.Second, "how long to run")
	steps       = flag.Int("steps", 5, "steps in a flow")
)

// As JSON, a step's result has 100 bytes and the flow's 650.
var stepResult, receipt = strings.Repeat("s", 98), strings.Repeat("r", 648)

func checkout(ctx dbos.Context, _ string) (string, error) {
	for range *steps {
		if _, err := dbos.RunAsStep(ctx, func(context.Context) (string, error) { return stepResult, nil }); err != nil {
			return "", err
		}
	}
	return receipt, nil
}

func pay(engine dbos.Context, key string) error {
	handle, err := dbos.RunWorkflow(engine, checkout, key, dbos.WithWorkflowID(key))
	if err != nil {
		return err
	}
	got, err := handle.GetResult()
	if err == nil && got != receipt {
		err = errors.New("wrong answer for key " + key)
	}
	return err
}

func run(engine dbos.Context) error {
	var callers errgroup.Group
	milliseconds, started := make([][]float64, *concurrency), time.Now()
	for i := range milliseconds {
		callers.Go(func() (err error) {
			for n := 0; err == nil && time.Since(started) < *duration; n++ {
				began := time.Now()
				err = pay(engine, fmt.Sprintf("payment-%08d%020d", i, n))
				milliseconds[i] = append(milliseconds[i], time.Since(began).Seconds()*1000)
			}
			return err
		})
	}
	if err := callers.Wait(); err != nil {
		return err
	}
	seconds, all := time.Since(started).Seconds(), slices.Concat(milliseconds...)
	slices.Sort(all)
	return json.NewEncoder(os.Stdout).Encode(struct {
		Rate    float64            `json:"keys_per_second"`
		Latency map[string]float64 `json:"latency_ms"`
	}{float64(len(all)) / seconds, map[string]float64{"p50": all[len(all)/2], "p99": all[len(all)*99/100]}})
}

func main() {
	flag.Parse()
	pool, err := pgxpool.New(context.Background(), *database)
	if err != nil {
		log.Fatal(err)
	}
	engine, err := dbos.NewContext(context.Background(), dbos.Config{AppName: "bench", SystemDBPool: pool, Logger: slog.Default()})
	if err != nil {
		log.Fatal(err)
	}
	dbos.RegisterWorkflow(engine, checkout)
	if err := dbos.Launch(engine); err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(run(engine), dbos.Shutdown(engine, time.Minute)); err != nil {
		log.Fatal(err)
	}
}
