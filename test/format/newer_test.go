package format

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/sqlconn"
)

const newer = store.FormatVersion + 1

var current = fixture{store.FormatVersion, basic, sqlite}

func requireUpgradeAdvice(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, store.ErrFormat)
	require.ErrorContains(t, err, "upgrade idem")
}

func withNewerFormat(t *testing.T, meta []byte) []byte {
	old := fmt.Appendf(nil, `"format":%d`, store.FormatVersion)
	require.Equal(t, 1, bytes.Count(meta, old))
	return bytes.Replace(meta, old, fmt.Appendf(nil, `"format":%d`, newer), 1)
}

// rewrite edits every etcd value under a prefix of the namespace.
func (s *site) rewrite(t *testing.T, prefix string, edit func([]byte) []byte) {
	client := s.Client()
	resp, err := client.Get(t.Context(), store.Prefix(store.DefaultNamespace)+prefix, clientv3.WithPrefix())
	require.NoError(t, err)
	require.NotEmpty(t, resp.Kvs)
	for _, kv := range resp.Kvs {
		_, err := client.Put(t.Context(), string(kv.Key), string(edit(kv.Value)))
		require.NoError(t, err)
	}
}

func (s *site) exec(t *testing.T, statement string) {
	db, err := sqlconn.Open(s.database)
	require.NoError(t, err)
	defer db.Close()
	_, err = db.ExecContext(t.Context(), statement)
	require.NoError(t, err)
}

// requireNoOpen tries as a server, which may create and migrate, and as a tool.
func (s *site) requireNoOpen(t *testing.T) {
	for _, create := range []bool{true, false} {
		cfg := config(t, store.Config{})
		cfg.Create = create
		_, err := store.Open(t.Context(), s.Client(), s.archive, cfg)
		requireUpgradeAdvice(t, err)
	}
}

func TestNewerMetaIsRefused(t *testing.T) {
	t.Parallel()
	s := current.load(t)
	s.rewrite(t, "meta", func(meta []byte) []byte { return withNewerFormat(t, meta) })
	s.requireNoOpen(t)
}

func TestNewerSchemaIsRefused(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		s := f.load(t)
		table := map[string]string{sqlite: "schema_versions", postgres: "idem_default.schema_versions"}[f.engine]
		s.exec(t, "INSERT INTO "+table+" (version_id, is_applied) VALUES (1000, true)")
		s.requireNoOpen(t)
	})
}

func TestNewerRecordsAreRefusedAndDoNotRun(t *testing.T) {
	t.Parallel()
	s := current.load(t)
	// Each gets one more byte, since a value that differs only in its first is damaged.
	for _, prefix := range []string{"open/", "unsettled/", "done/"} {
		s.rewrite(t, prefix, func(value []byte) []byte { return append(append([]byte{newer}, value[1:]...), 0) })
	}
	s.exec(t, fmt.Sprintf("UPDATE responses SET value = unhex('%02x' || substr(hex(value), 3) || '00')", newer))

	runner := s.Start()
	f := idleFront(t, runner)
	for _, x := range current.exchanges(t) {
		if x.Retry == (answer{}) || strings.HasPrefix(x.Name, "expired") {
			continue // a free key or a receipt has no value with a version
		}
		_, err := runner.Store().Get(t.Context(), x.Record.ID)
		requireUpgradeAdvice(t, err)
		require.Equal(t, answer{Code: "STORE_UNAVAILABLE"}, f.send(t, x.Request), x.Name)
	}
}

func TestNewerBackupIsRefused(t *testing.T) {
	t.Parallel()
	unzip, err := gzip.NewReader(bytes.NewReader(read(t, current.path(backupFile))))
	require.NoError(t, err)
	lines, err := io.ReadAll(unzip)
	require.NoError(t, err)

	s := newSite(t, sqlite)
	_, err = store.Restore(t.Context(), s.Client(), s.archive, config(t, store.Config{}), strings.NewReader(gzipped(string(withNewerFormat(t, lines)))))
	requireUpgradeAdvice(t, err)
	left, err := s.Client().Get(t.Context(), store.Prefix(store.DefaultNamespace), clientv3.WithPrefix())
	require.NoError(t, err)
	require.Empty(t, left.Kvs)
	require.NoFileExists(t, s.database)
}
