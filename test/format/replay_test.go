package format

import (
	"bytes"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest/testenv"
)

// idleFront fails the test if any work runs.
func idleFront(t *testing.T, runner *store.Runner) front {
	return newFront(t, runner, func(_ http.ResponseWriter, r *http.Request) {
		attempt, _ := store.AttemptFrom(r.Context())
		t.Errorf("%q ran again, as %s", attempt.Key, attempt.ID)
	})
}

// changed returns a request with the same id and another fingerprint.
func changed(r request) request {
	if r.Via == viaKeyAPI {
		r.Text = strings.Replace(r.Text, "usd", "eur", 1)
	} else {
		path, _, _ := strings.Cut(r.Target, "?")
		r.Target = path + "?changed"
	}
	return r
}

// checkSite reads every record, and then sends every request again.
func checkSite(t *testing.T, s *site, exchanges []exchange) {
	tool := s.Open()
	report, err := tool.Check(t.Context(), store.CheckOptions{DryRun: true})
	require.NoError(t, err)
	assert.Empty(t, report.Findings)
	for _, x := range exchanges {
		assert.Equal(t, x.Record, describe(t, tool, x.Record.ID), x.Name)
	}

	runner := s.Start()
	f := idleFront(t, runner)
	for _, x := range exchanges {
		if x.Record.State == store.Processing {
			s.Await(x.Record.ID, store.InDoubt) // its owner is long gone
		}
		if x.Retry == (answer{}) {
			checkFreed(t, runner, x)
			continue
		}
		assert.Equal(t, x.Retry, f.send(t, x.Request), x.Name)
		if x.Record.Fingerprint != (store.Fingerprint{}) {
			assert.Equal(t, answer{Code: "PAYLOAD_MISMATCH"}, f.send(t, changed(x.Request)), x.Name)
		}
	}
}

// checkFreed also shows that the store takes new work, so the other keys were not
// merely saved by an outage.
func checkFreed(t *testing.T, runner *store.Runner, x exchange) {
	log, err := runner.Store().Log(t.Context(), x.Record.ID)
	require.NoError(t, err)
	require.NotEmpty(t, log)
	f := newFront(t, runner, func(w http.ResponseWriter, r *http.Request) {
		attempt, _ := store.AttemptFrom(r.Context())
		assert.Equal(t, x.Record.ID, attempt.ID)
		assert.Greater(t, attempt.Fence, log[0].Attempt.Fence)
		w.WriteHeader(http.StatusAccepted)
	})
	assert.Equal(t, answer{Status: http.StatusAccepted}, f.send(t, x.Request), x.Name)
}

func TestStoredKeysReplay(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) { checkSite(t, f.load(t), f.exchanges(t)) })
}

func TestBackupRestoresToTheOtherEngine(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		s := newSite(t, map[string]string{sqlite: postgres, postgres: sqlite}[f.engine])
		_, err := store.Restore(t.Context(), s.Client(), s.archive, config(t, store.Config{}), bytes.NewReader(read(t, f.path(backupFile))))
		require.NoError(t, err)
		checkSite(t, s, f.exchanges(t))
	})
}

func TestStoredKeysAreStillRefusedInTenYears(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		runner := f.load(t).Start(at(written.AddDate(10, 0, 0)), hurried)
		require.NoError(t, runner.Store().ChangeSettings(t.Context(), store.SettingsChange{Retention: new(time.Second)}))
		front := idleFront(t, runner)
		for _, x := range f.exchanges(t) {
			if x.Retry == (answer{}) {
				continue
			}
			testenv.Await(t, func() bool {
				r, err := runner.Store().Get(t.Context(), x.Record.ID)
				if x.Record.State == store.Processing || r.IsDeadLetter() {
					return r.State == store.InDoubt
				}
				return err == nil && r.Archived && r.Key == ""
			}, x.Name+" to age")
			want := answer{Code: "RESPONSE_EXPIRED"}
			if x.Record.State == store.Processing || x.Record.State == store.InDoubt {
				want.Code = "OUTCOME_UNKNOWN"
			}
			assert.Equal(t, want, front.send(t, x.Request), x.Name)
		}
	})
}
