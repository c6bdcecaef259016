package format

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

var generate = flag.Bool("generate", false, "write the fixtures of the current format version, if there are none")

const (
	patience = time.Minute
	poll     = 20 * time.Millisecond
)

func TestGenerate(t *testing.T) {
	if !*generate {
		t.Skip("it runs once for each format version, with -generate")
	}
	final := versionDir(store.FormatVersion)
	require.NoDirExists(t, final, "fixtures are never overwritten")
	dir := t.TempDir()
	onSQLite := generateStore(t, sqlite, filepath.Join(dir, sqlite))
	require.Equal(t, onSQLite, generateStore(t, postgres, filepath.Join(dir, postgres)))
	writeJSON(t, filepath.Join(dir, requestsFile), onSQLite)
	require.NoError(t, os.CopyFS(final, os.DirFS(dir)))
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

func generateStore(t *testing.T, engine, dir string) (exchanges []exchange) {
	s := newSite(t, engine)
	for _, st := range stages() {
		runner := s.startStage(t, st)
		for _, sample := range st.samples {
			exchanges = append(exchanges, play(t, runner, st.name+": "+sample.name, sample))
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
	var backup bytes.Buffer
	_, err := tool.Backup(t.Context(), &backup)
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
	return exchanges
}

func (s *site) startStage(t *testing.T, st stage) *store.Runner {
	var options []storetest.Option
	if st.old {
		options = append(options, at(written.Add(-4*store.DefaultRetention)))
	}
	if st.evicted {
		options = append(options, shortHotWindow)
	}
	if !st.encrypted {
		require.NoError(t, s.Open().ChangeSettings(t.Context(), store.SettingsChange{Encrypted: new(false)}))
		options = append(options, storetest.WithConfig(func(c *store.Config) { c.Keys = nil }))
	}
	return s.Start(options...)
}

// play sends a sample and takes it to its fate.
func play(t *testing.T, runner *store.Runner, name string, s sample) exchange {
	x := exchange{Name: name, Request: s.request(name)}
	started := make(chan store.ID, 1)
	f := newFront(t, runner, func(w http.ResponseWriter, r *http.Request) {
		attempt, _ := store.AttemptFrom(r.Context())
		started <- attempt.ID
		if s.fate == keepsRunning {
			<-t.Context().Done()
		}
		w.Header().Set("Location", "/v1/charges/"+attempt.ID.String()[:8])
		w.WriteHeader(s.fate.status())
		fmt.Fprintf(w, "the answer to %s", name)
	})
	switch {
	case s.via == viaKeyAPI:
		x.Record.ID, x.Retry = claimAndFinish(t, f, x.Request)
		return x
	case s.fate == keepsRunning:
		go f.serve(x.Request)
	default:
		x.Retry = f.send(t, x.Request)
		require.Equal(t, s.fate.status(), x.Retry.Status, "%s: %s", name, x.Retry.Code)
	}
	x.Record.ID = <-started

	if s.fate == isConfirmed || s.fate == isFreed {
		verdict := store.Verdict{Outcome: store.NoEffect, Reason: "the bank has no such payment"}
		x.Retry = answer{}
		if s.fate == isConfirmed {
			x.Retry = answer{Status: http.StatusOK, Body: "the verdict on " + name}
			verdict = store.Verdict{Outcome: store.Executed, Reason: "it is in the settlement file",
				Response: store.Response{Status: x.Retry.Status, Body: []byte(x.Retry.Body)}}
		}
		_, err := runner.Store().Resolve(t.Context(), x.Record.ID, store.Resolution{Verdict: verdict, By: "operator", Force: true})
		require.NoError(t, err)
	}
	if s.refusal != "" {
		x.Retry = answer{Code: s.refusal}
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
		require.Eventually(t, func() bool {
			r, err := running.Get(t.Context(), x.Record.ID)
			if x.Retry == (answer{}) || err == nil && !r.Finished() && !r.StartedAt.Before(written) {
				return true // free or open
			}
			_, rows, _ := s.archive.Lookup(t.Context(), []store.ID{x.Record.ID})
			return err == nil && len(rows) == 1 && (r.Archived || !st.evicted) && (rows[0].Value == nil) == r.FinishedAt.Before(written)
		}, patience, poll, x.Name)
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
