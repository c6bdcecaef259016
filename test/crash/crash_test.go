package crash

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/server"
	"github.com/idem/idem/server/demo"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/pgtest"
)

const (
	patience   = 2 * time.Minute
	retryPause = 50 * time.Millisecond
	duplicates = 3
	key        = "order-1"
)

var id = store.NewID(tenant, "POST /v1/charges", key)

func sqliteFile(t testing.TB) string { return filepath.Join(t.TempDir(), "ledger.db") }

// The cases mostly wait for a lease to end, so they all run at once.
func TestSIGKILL(t *testing.T) {
	t.Parallel()
	var cases sync.WaitGroup
	defer cases.Wait()
	for _, c := range []struct {
		ledger   string
		database func(testing.TB) string
		at       step
		verdict  store.LogKind
	}{
		{"postgres", pgtest.Database, beforeClaim, ""},
		{"postgres", pgtest.Database, afterClaim, store.LogNoEffect},
		{"postgres", pgtest.Database, beforeCommit, store.LogNoEffect},
		{"postgres", pgtest.Database, afterCommit, store.LogExecuted},
		{"postgres", pgtest.Database, afterFinish, ""},
		{"sqlite", sqliteFile, beforeCommit, store.LogNoEffect},
		{"sqlite", sqliteFile, afterCommit, store.LogExecuted},
	} {
		cases.Go(func() {
			t.Run(c.ledger+" "+string(c.at), func(t *testing.T) {
				s := reach(t, c.database(t), c.at)
				s.signal(syscall.SIGKILL)
				s.sendDuplicates()
				s.requireOnePayment(c.verdict)
			})
		})
	}
}

func TestSIGSTOPPastTheLease(t *testing.T) {
	t.Parallel()
	var cases sync.WaitGroup
	defer cases.Wait()
	for at, verdict := range map[step]store.LogKind{
		afterClaim: store.LogNoEffect, beforeRow: store.LogNoEffect, beforeCommit: "", afterCommit: store.LogExecuted,
	} {
		cases.Go(func() {
			t.Run(string(at), func(t *testing.T) {
				s := reach(t, pgtest.Database(t), at)
				s.signal(syscall.SIGSTOP)
				s.sendDuplicates()
				if at == beforeCommit {
					// Its uncommitted row makes the reconciler wait, so nobody may be answered.
					s.env.Await(id, store.InDoubt)
					pgtest.Await(t, s.database, "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'")
					require.Empty(t, s.answers)
				} else {
					s.await(duplicates)
				}
				_, err := s.input.Write([]byte{1})
				require.NoError(t, err)
				s.signal(syscall.SIGCONT)
				s.requireOnePayment(verdict)

				s.send(s.childURL, s.childURL) // it serves again
				s.await(len(s.got) + 1)
				s.requireOnePayment(verdict)
			})
		})
	}
}

// scene is two instances of one service: a child process, and a survivor in this one.
type scene struct {
	t        *testing.T
	ctx      context.Context
	env      *storetest.Env
	store    *store.Store
	database string
	ledger   *demo.Ledger

	survivorURL, childURL string
	process               *os.Process
	input                 io.Writer

	answers chan string
	got     []string
}

// reach returns once a client's payment has brought the child to a step.
func reach(t *testing.T, database string, at step) *scene {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	ledger, err := demo.OpenLedger(ctx, database, slog.New(slog.NewTextHandler(t.Output(), nil)))
	require.NoError(t, err)
	t.Cleanup(func() { ledger.Close() })
	s := &scene{t: t, ctx: ctx, env: storetest.NewEnv(t), database: database, ledger: ledger, answers: make(chan string, duplicates+2)}
	s.store = s.env.Open()

	plan, err := json.Marshal(&child{DataDir: s.env.Dir(), Ledger: database, HoldAt: at})
	require.NoError(t, err)
	cmd := exec.CommandContext(ctx, os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), childVar+"="+string(plan)), t.Output()
	s.input, err = cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the context's end has killed it
	lines := bufio.NewScanner(output)
	require.True(t, lines.Scan(), "the child did not start")
	s.process, s.childURL = cmd.Process, lines.Text()

	// It starts second, so that the child takes the elected jobs down with it.
	handler, err := protected(s.env.Start(storetest.WithReconcilers(ledger.Reconciler())), func() {}, ledger.ServeHTTP)
	require.NoError(t, err)
	survivor := httptest.NewServer(handler)
	t.Cleanup(survivor.Close)
	s.survivorURL = survivor.URL

	s.send(s.childURL, s.survivorURL)
	require.True(t, lines.Scan(), "the child did not reach its step")
	require.EqualValues(t, at, lines.Text())
	return s
}

func (s *scene) signal(signal syscall.Signal) { require.NoError(s.t, s.process.Signal(signal)) }

func (s *scene) sendDuplicates() {
	for range duplicates {
		s.send(s.survivorURL, s.survivorURL)
	}
}

// send starts a client that retries until it has a final answer, and moves to the
// fallback once a connection has failed.
func (s *scene) send(url, fallback string) {
	go func() {
		for ; s.ctx.Err() == nil; time.Sleep(retryPause) {
			status, answer, err := pay(s.ctx, url)
			if err != nil {
				url = fallback
			} else if status < http.StatusInternalServerError && status != http.StatusConflict {
				s.answers <- answer
				return
			}
		}
	}()
}

func pay(ctx context.Context, url string) (status int, answer string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/v1/charges", strings.NewReader(`{"amount": 1999, "currency": "usd"}`))
	if err != nil {
		return 0, "", err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(server.HeaderKey, key)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return response.StatusCode, fmt.Sprintln(response.StatusCode, response.Header["Content-Type"], response.Header["Location"], string(body)), err
}

// await waits until so many clients have their answers.
func (s *scene) await(clients int) {
	for len(s.got) < clients {
		select {
		case answer := <-s.answers:
			s.got = append(s.got, answer)
		case <-s.ctx.Done():
			s.t.Fatalf("only %d of %d clients were answered", len(s.got), clients)
		}
	}
}

// requireOnePayment also checks that the reconciler gave the verdict, if one is named.
func (s *scene) requireOnePayment(verdict store.LogKind) {
	t := s.t
	s.await(1 + duplicates)
	summary, err := s.ledger.Summary(s.ctx, "")
	require.NoError(t, err)
	require.Equal(t, demo.Summary{Charges: 1, Balanced: true, Totals: []demo.Total{{Currency: "usd", Debits: 1999, Credits: 1999}}}, summary)

	record := s.env.Await(id, store.Completed)
	var charge demo.Charge
	require.NoError(t, json.Unmarshal(record.Response.Body, &charge))
	booked := httptest.NewRecorder()
	s.ledger.ServeHTTP(booked, httptest.NewRequest(http.MethodGet, "/v1/charges/"+charge.ID, nil))
	for _, answer := range s.got {
		require.Equal(t, fmt.Sprintf("201 [application/json] [/v1/charges/%s] %s\n", charge.ID, booked.Body), answer)
	}

	log, err := s.store.Log(s.ctx, id)
	require.NoError(t, err)
	var verdicts []store.LogKind
	for _, entry := range log {
		require.NotEqual(t, store.LogConflict, entry.Kind)
		if strings.HasPrefix(entry.By, "reconciler") {
			verdicts = append(verdicts, entry.Kind)
		}
	}
	if verdict != "" {
		require.Contains(t, verdicts, verdict)
	}
}
