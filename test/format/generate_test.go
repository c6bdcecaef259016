package format

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

var generate = flag.Bool("generate", false, "write the fixtures of the current format version that are missing")

func TestGenerate(t *testing.T) {
	if !*generate {
		t.Skip("it runs once for each format version, with -generate")
	}
	for _, set := range append(sets, details) {
		final := setDir(store.FormatVersion, set)
		if _, err := os.Stat(final); err == nil {
			t.Logf("%s exists, and fixtures are never overwritten", final)
			continue
		}
		dir := t.TempDir()
		if set == details {
			for _, engine := range engines {
				generateDetails(t, engine, filepath.Join(dir, engine))
			}
		} else {
			onSQLite := generateStore(t, set, sqlite, filepath.Join(dir, sqlite))
			require.Equal(t, onSQLite, generateStore(t, set, postgres, filepath.Join(dir, postgres)))
			writeJSON(t, filepath.Join(dir, requestsFile), onSQLite)
		}
		require.NoError(t, os.CopyFS(final, os.DirFS(dir)))
	}
}

func write(t *testing.T, path string, data []byte) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, data, 0o644))
}

func writeJSON[T any](t *testing.T, path string, value T) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", " ")
	require.NoError(t, encoder.Encode(value))
	write(t, path, text.Bytes())
}

func generateStore(t *testing.T, set, engine, dir string) (exchanges []exchange) {
	s := newSite(t, engine)
	plan := stages()
	if set == extra {
		plan, s.ledger = extraStages(), newLedger(t, engine, nil)
		defer s.ledger.save(t, dir)
	}
	for _, st := range plan {
		runner := s.startStage(t, st)
		for _, sample := range st.samples {
			exchanges = append(exchanges, s.play(t, runner, st.name+": "+sample.name, sample))
			if x := exchanges[len(exchanges)-1]; st.old && x.Retry.Code == "OUTCOME_UNKNOWN" {
				_, err := runner.Store().Resolve(t.Context(), x.Record.ID, store.Resolution{By: "operator", Close: true, Verdict: store.Verdict{Reason: "nobody can tell"}})
				require.NoError(t, err)
			}
		}
		if !st.old {
			s.awaitUpkeep(t, runner.Store(), st, exchanges)
		}
		s.Crash(runner)
	}

	tool := s.Open()
	for i := range exchanges {
		exchanges[i].Record = describe(t, tool, exchanges[i].Record.ID)
	}
	s.save(t, engine, dir)
	return exchanges
}

// save writes the fixture of a site on which nothing runs.
func (s *site) save(t *testing.T, engine, dir string) {
	var backup bytes.Buffer
	_, err := s.Open().Backup(t.Context(), &backup)
	require.NoError(t, err)
	write(t, filepath.Join(dir, backupFile), backup.Bytes())
	writeJSON(t, filepath.Join(dir, etcdFile), s.dumpEtcd(t))
	require.NoError(t, s.archive.Close()) // which empties SQLite's WAL into the file
	if engine == postgres {
		write(t, filepath.Join(dir, postgresFile), dumpPostgres(t, s.database))
	} else {
		require.NoFileExists(t, s.database+"-wal")
		write(t, filepath.Join(dir, sqliteFile), read(t, s.database))
	}
}

func (s *site) startStage(t *testing.T, st stage) *store.Runner {
	var options []storetest.Option
	if st.old {
		options = append(options, at(written.Add(-4*store.DefaultRetention)))
	}
	if st.evicted {
		options = append(options, hurried)
	}
	if !st.encrypted {
		require.NoError(t, s.Open().ChangeSettings(t.Context(), store.SettingsChange{Encrypted: new(false)}))
		options = append(options, storetest.WithConfig(func(c *store.Config) { c.Keys = nil }))
	}
	return s.Start(options...)
}

// play sends a sample and takes it to its fate.
func (s *site) play(t *testing.T, runner *store.Runner, name string, sample sample) exchange {
	x := exchange{Name: name, Request: sample.request(name)}
	started, resume := make(chan store.ID, 2), make(chan struct{})
	f := newFront(t, runner, func(w http.ResponseWriter, r *http.Request) {
		attempt, _ := store.AttemptFrom(r.Context())
		started <- attempt.ID
		switch sample.fate {
		case keepsRunning, endsLate, conflicts:
			select {
			case <-resume:
			case <-t.Context().Done():
			}
		case commits:
			s.ledger.book(w, r)
			return
		case commitsUnheard:
			s.ledger.book(httptest.NewRecorder(), r)
		}
		status := sample.fate.status()
		if sample.fate == isRerun && len(started) == 2 {
			status = http.StatusCreated
		}
		w.Header().Set("Location", "/v1/charges/"+attempt.ID.String()[:8])
		w.WriteHeader(status)
		fmt.Fprintf(w, "the answer to %s", name)
	})
	switch {
	case sample.via == viaKeyAPI:
		x.Record.ID, x.Retry = claimAndFinish(t, f, x.Request)
		return x
	case sample.fate == keepsRunning:
		go f.serve(x.Request)
	case sample.fate == endsLate || sample.fate == conflicts:
		ended := make(chan struct{})
		go func() { f.serve(x.Request); close(ended) }()
		x.Record.ID = <-started
		s.ExpireLease(runner)
		s.Await(x.Record.ID, store.InDoubt)
		if sample.fate == conflicts {
			_, err := runner.Store().Resolve(t.Context(), x.Record.ID, store.Resolution{By: "operator", Force: true, Verdict: store.Verdict{
				Outcome: store.Executed, Reason: "the bank declined it", Response: store.Response{Status: http.StatusPaymentRequired},
			}})
			require.NoError(t, err)
		}
		close(resume)
		<-ended
		x.Retry = f.send(t, x.Request)
		return x
	default:
		x.Retry = f.send(t, x.Request)
		require.Equal(t, sample.fate.status(), x.Retry.Status, "%s: %s", name, x.Retry.Code)
	}
	if sample.fate == isRerun {
		x.Retry = f.send(t, x.Request)
		require.Equal(t, http.StatusCreated, x.Retry.Status)
	}
	x.Record.ID = <-started
	if sample.fate == isFencedOut {
		_, err := s.ledger.Reconciler().Ask(t.Context(), s.Await(x.Record.ID, store.InDoubt))
		require.NoError(t, err)
	}

	if sample.fate == isConfirmed || sample.fate == isFreed {
		verdict := store.Verdict{Outcome: store.NoEffect, Reason: "the bank has no such payment"}
		x.Retry = answer{}
		if sample.fate == isConfirmed {
			x.Retry = answer{Status: http.StatusOK, Body: "the verdict on " + name}
			verdict = store.Verdict{Outcome: store.Executed, Reason: "it is in the settlement file",
				Response: store.Response{Status: x.Retry.Status, Body: []byte(x.Retry.Body)}}
		}
		_, err := runner.Store().Resolve(t.Context(), x.Record.ID, store.Resolution{Verdict: verdict, By: "operator", Force: true})
		require.NoError(t, err)
	}
	if sample.refusal != "" {
		x.Retry = answer{Code: sample.refusal}
	}
	return x
}

func claimAndFinish(t *testing.T, f front, claim request) (store.ID, answer) {
	var granted struct{ ID store.ID }
	w := f.serve(claim)
	require.Equal(t, http.StatusCreated, w.Code, w.Body)
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &granted))
	finish := claim
	finish.Target = fmt.Sprintf("/v1/claims/%s/finish", granted.ID)
	finish.Text = `{"token":"attempt-1","outcome":"executed","status":201,"body":"paid"}`
	w = f.serve(finish)
	require.Equal(t, http.StatusOK, w.Code, w.Body)
	return granted.ID, answer{Status: http.StatusCreated, Body: "paid"}
}

// awaitUpkeep waits until the archive has every finished record, the old ones as
// receipts, and etcd has let go of them if the stage says so.
func (s *site) awaitUpkeep(t *testing.T, running *store.Store, st stage, exchanges []exchange) {
	for _, x := range exchanges {
		testenv.Await(t, func() bool {
			r, err := running.Get(t.Context(), x.Record.ID)
			if x.Retry == (answer{}) || err == nil && !r.Finished() && !r.StartedAt.Before(written) {
				return true // free or open
			}
			_, rows, _ := s.archive.Lookup(t.Context(), []store.ID{x.Record.ID})
			return err == nil && len(rows) == 1 && (r.Archived || !st.evicted) && (rows[0].Value == nil) == r.FinishedAt.Before(written)
		}, x.Name)
	}
}

func (s *site) dumpEtcd(t *testing.T) etcdDump {
	resp, err := s.Client().Get(t.Context(), store.Prefix(store.DefaultNamespace), clientv3.WithPrefix(),
		clientv3.WithSort(clientv3.SortByModRevision, clientv3.SortAscend))
	require.NoError(t, err)
	dump := etcdDump{Revision: resp.Header.Revision}
	for _, kv := range resp.Kvs {
		if kv.Lease == 0 {
			dump.Keys = append(dump.Keys, etcdKey{string(kv.Key), kv.ModRevision, kv.Value})
		}
	}
	return dump
}

// notSQL matches comments, blank lines and the commands that only psql understands.
var notSQL = regexp.MustCompile(`(?m)^(--.*|\\.*)?\n`)

func dumpPostgres(t *testing.T, url string) []byte {
	dump, err := exec.Command(testenv.Need(t, "pg_dump", "postgresql"), "--inserts", "--no-owner", "--dbname", url).Output()
	require.NoError(t, err)
	return notSQL.ReplaceAll(dump, nil)
}
