package format

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/sqltx"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/pgtest"
)

// A set's directory has requestsFile, and for each engine a directory with the rest.
const (
	requestsFile = "requests.json"
	etcdFile     = "etcd.json"
	backupFile   = "backup.gz"
	sqliteFile   = "archive.db"
	postgresFile = "archive.sql"

	// These have sqltx's table, in the set extra.
	sqliteLedger   = "ledger.db"
	postgresLedger = "ledger.sql"

	// The sets of samples. Each is a store of its own, in that directory of its version's.
	basic = ""
	extra = "extra"
	// details begins with format 2, and has tests of its own.
	details = "details"

	sqlite   = "sqlite"
	postgres = "postgres"
)

var (
	sets    = []string{basic, extra}
	engines = []string{sqlite, postgres}
)

// What the stores were opened with. None of it protects anything else.
const (
	storeRule     = "api-key:Authorization"
	encryptionKey = "Zm9ybWF0IGZpeHR1cmVzOiBub3QgYSByZWFsIGtleS4="
	apiToken      = "format-fixtures-key-api-token"
)

// written is the time on the clock that the fixtures were written by. Tests set theirs
// from it too, so the retention never catches up with them.
var written = time.Date(2026, time.June, 1, 12, 0, 0, 0, time.UTC)

// exchange is a request, the record that it made, and what a retry must get.
type exchange struct {
	Name    string  `json:"name"`
	Request request `json:"request"`
	Record  record  `json:"record"`
	// Retry is absent for a key that a verdict freed.
	Retry answer `json:"retry,omitzero"`
}

type request struct {
	// Via is the server's main tenant rule, or viaKeyAPI.
	Via    string            `json:"via"`
	Target string            `json:"target"`
	Header map[string]string `json:"header"`
	// The body is Text if it is UTF-8.
	Text  string `json:"text,omitempty"`
	Bytes []byte `json:"bytes,omitempty"`
}

type record struct {
	ID          store.ID          `json:"id"`
	Fingerprint store.Fingerprint `json:"fingerprint,omitzero"`
	State       store.State       `json:"state,omitzero"`
	Status      int               `json:"status,omitzero"`
	Tenant      string            `json:"tenant,omitzero"`
	Endpoint    string            `json:"endpoint,omitzero"`
	Key         string            `json:"key,omitzero"`
	Archived    bool              `json:"archived,omitzero"`
	Log         []logEntry        `json:"log,omitzero"`
}

type logEntry struct {
	Kind   store.LogKind `json:"kind"`
	By     string        `json:"by,omitzero"`
	Reason string        `json:"reason,omitzero"`
}

// answer is a refusal's Code, or a response.
type answer struct {
	Code     string `json:"code,omitzero"`
	Status   int    `json:"status,omitzero"`
	Location string `json:"location,omitzero"`
	Body     string `json:"body,omitzero"`
}

// etcdDump has the keys that are on no lease, in the order of their revisions.
type etcdDump struct {
	Revision int64     `json:"revision"`
	Keys     []etcdKey `json:"keys"`
}

type etcdKey struct {
	Name     string `json:"name"`
	Revision int64  `json:"revision"`
	Value    []byte `json:"value"`
}

// fixture is one store of one format version.
type fixture struct {
	version     int
	set, engine string
}

func setDir(version int, set string) string {
	return filepath.Join("testdata", fmt.Sprint("v", version), set)
}

func (f fixture) path(name string) string {
	return filepath.Join(setDir(f.version, f.set), f.engine, name)
}

// eachFixture runs test on every version there has been, so a new one needs fixtures.
func eachFixture(t *testing.T, test func(*testing.T, fixture)) {
	someFixtures(t, func(fixture) bool { return true }, test)
}

func someFixtures(t *testing.T, wanted func(fixture) bool, test func(*testing.T, fixture)) {
	t.Parallel()
	for version := 1; version <= store.FormatVersion; version++ {
		for _, set := range sets {
			for _, engine := range engines {
				if f := (fixture{version, set, engine}); wanted(f) {
					t.Run(path.Join(fmt.Sprint("v", version), set, engine), func(t *testing.T) {
						t.Parallel()
						test(t, f)
					})
				}
			}
		}
	}
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func readJSON[T any](t *testing.T, path string) (value T) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(read(t, path)))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(&value))
	return value
}

func (f fixture) exchanges(t *testing.T) []exchange {
	exchanges := readJSON[[]exchange](t, filepath.Join(setDir(f.version, f.set), requestsFile))
	require.NotEmpty(t, exchanges)
	for _, x := range exchanges {
		sortLog(x.Record.Log)
	}
	return exchanges
}

// site is an etcd and an archive.
type site struct {
	*storetest.Env
	archive *archive.DB
	// database is the archive's path or URL.
	database string
	// ledger is set only while the set extra is generated.
	ledger *ledger
}

// newSite returns an empty site, whose clock stands at written.
func newSite(t *testing.T, engine string) *site {
	s := &site{}
	var err error
	if engine == postgres {
		s.database = pgtest.Database(t)
		s.archive, err = archive.OpenPostgres(s.database, store.DefaultNamespace)
	} else {
		s.database = filepath.Join(t.TempDir(), sqliteFile)
		s.archive, err = archive.OpenSQLite(s.database)
	}
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.archive.Close() })
	s.Env = storetest.NewEnv(t, storetest.WithArchive(s.archive),
		storetest.WithConfig(func(c *store.Config) { *c = config(t, *c) }))
	return s
}

func config(t *testing.T, c store.Config) store.Config {
	keys, err := store.ParseKeyring(encryptionKey)
	require.NoError(t, err)
	c.Create, c.TenantRule, c.Keys, c.Now = true, storeRule, keys, func() time.Time { return written }
	// It settles nothing, so that the ledger's dead letters stay as they were stored.
	c.Reconcilers = []store.Reconciler{{Name: sqltx.Name, Fences: true, Ask: func(context.Context, store.Record) (store.Verdict, error) {
		return store.Verdict{}, nil
	}}}
	return c
}

func at(now time.Time) storetest.Option {
	return storetest.WithConfig(func(c *store.Config) { c.Now = func() time.Time { return now } })
}

// hurried evicts and expires at once. The clock stands still, so what it dates itself never expires.
var hurried = storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.HotWindow, c.Retention = time.Second, time.Second })

// load returns a site that holds the fixture, with nothing running on it.
func (f fixture) load(t *testing.T) *site {
	s := newSite(t, f.engine)
	f.loadArchive(t, s)
	f.loadEtcd(t, s)
	return s
}

func (f fixture) loadArchive(t *testing.T, s *site) {
	if f.engine == postgres {
		pgtest.Exec(t, s.database, string(read(t, f.path(postgresFile))))
	} else {
		require.NoError(t, os.WriteFile(s.database, read(t, f.path(sqliteFile)), 0o600))
	}
}

func (f fixture) loadEtcd(t *testing.T, s *site) {
	// Fences and the tiers' marks are revisions, so each key goes back at its own.
	dump, client := readJSON[etcdDump](t, f.path(etcdFile)), s.Client()
	for revision := int64(2); revision <= dump.Revision; revision++ {
		puts := []clientv3.Op{clientv3.OpPut("/filler", "")}
		for _, key := range dump.Keys {
			if key.Revision == revision {
				puts = append(puts, clientv3.OpPut(key.Name, string(key.Value)))
			}
		}
		resp, err := client.Txn(t.Context()).Then(puts...).Commit()
		require.NoError(t, err)
		require.Equal(t, revision, resp.Header.Revision)
	}
}

// describe returns what a store knows of an id. A free key has only its log.
func describe(t *testing.T, s *store.Store, id store.ID) record {
	t.Helper()
	r, err := s.Get(t.Context(), id)
	if err != nil {
		require.ErrorIs(t, err, store.ErrNotFound)
	}
	found := record{
		ID: id, Fingerprint: r.Fingerprint, State: r.State, Status: r.Status,
		Tenant: r.Tenant, Endpoint: r.Endpoint, Key: r.Key, Archived: r.Archived,
	}
	log, err := s.Log(t.Context(), id)
	require.NoError(t, err)
	for _, e := range log {
		found.Log = append(found.Log, logEntry{e.Kind, e.By, e.Reason})
	}
	sortLog(found.Log)
	return found
}

// sortLog gives an order to entries that have none, since the fixtures' clock stands still.
func sortLog(log []logEntry) {
	slices.SortFunc(log, func(a, b logEntry) int { return cmp.Compare(a.Kind, b.Kind) })
}
