package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/archive"
	"github.com/idem/idem/store/dial"
	"github.com/idem/idem/store/embedded"
	"github.com/idem/idem/store/sqlconn"
)

// The archives that are not a URL.
const (
	ArchiveSQLite = "sqlite"
	ArchiveNone   = "none"
)

// Store is the checked form of the settings that say where a store is.
type Store struct {
	// Etcd is used if it has endpoints, and Member otherwise.
	Etcd   dial.Config
	Member embedded.Config
	// Dir is where a SQLite archive is.
	Dir string
	// Archive is a PostgreSQL URL, ArchiveSQLite, ArchiveNone, or empty if none was named.
	Archive, ArchiveRead string
	Ledgers              []Ledger
	// Config lacks the replica and the ledgers' reconcilers, which need connections.
	Config store.Config
}

// Outside reports whether the store is in an outside cluster.
func (s *Store) Outside() bool { return len(s.Etcd.Endpoints) > 0 }

// Logger returns the logger that the settings ask for.
func (s *Settings) Logger(w io.Writer) *slog.Logger {
	s.ApplyLogLevel()
	options := &slog.HandlerOptions{Level: s.level, ReplaceAttr: adviseInLogs}
	if s.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(show.JSONWriter{Writer: w}, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// ApplyLogLevel gives LogLevel to the logger of these settings, or of those that they were reread from.
func (s *Settings) ApplyLogLevel() { s.level.Set(s.LogLevel) }

// Cluster checks the settings that say where etcd is, for commands that need no more.
func (s *Settings) Cluster(logger *slog.Logger) (*Store, error) {
	outside := len(s.Etcd) > 0
	if outside && s.DataDir != "" {
		return nil, s.Blame("etcd", fmt.Errorf("a store is in an outside cluster or in a data directory (%s), not both: drop one", s.where("data-dir")))
	}
	if err := cmp.Or(
		s.needs("etcd", "etcd-cacert", "etcd-cert", "etcd-key", "etcd-user"),
		s.needs("etcd-user", "etcd-password", "etcd-password-file"),
		s.needs("peers", "name", "peer-listen", "etcd-listen", "peer-certs", "peer-cacert", "peer-cert", "peer-key", "insecure-peers"),
		s.needs("name", "peers"),
		s.require(!outside || len(s.Peers) == 0, "peers", "members of an embedded cluster need --data-dir, not --etcd"),
		s.require(s.PeerCerts == "" || s.PeerCACert+s.PeerCert+s.PeerKey == "", "peer-certs", "give the directory or the three files, not both"),
	); err != nil {
		return nil, err
	}
	password, err := s.reveal("etcd-password", s.EtcdPassword)
	if err != nil {
		return nil, err
	}
	user, inline, _ := strings.Cut(s.EtcdUser, ":")
	out := &Store{
		Etcd: dial.Config{
			Endpoints: s.Etcd, CACert: s.EtcdCACert, Cert: s.EtcdCert, Key: s.EtcdKey,
			User: user, Password: cmp.Or(inline, password), Logger: logger,
		},
		Member: embedded.Config{
			Dir: cmp.Or(s.DataDir, DefaultDataDir), Quota: s.Quota, Logger: logger,
			Name: s.Name, ListenPeer: s.PeerListen, ListenGateways: s.EtcdListen, InsecurePeers: s.InsecurePeers,
			TLS: embedded.PeerTLS{CA: s.PeerCACert, Cert: s.PeerCert, Key: s.PeerKey},
		},
		Config: store.Config{Namespace: s.Namespace, Quota: s.Quota, Logger: logger},
	}
	out.Dir = out.Member.Dir
	if s.PeerCerts != "" {
		out.Member.TLS = embedded.CertsIn(s.PeerCerts, s.Name)
	}
	if len(s.Peers) > 0 {
		out.Member.Peers, err = embedded.ParsePeers(strings.Join(s.Peers, ","))
	}
	return out, s.Blame("peers", err)
}

// Store checks the settings that say where a store is, and reads the files that
// they name. It connects to nothing.
func (s *Settings) Store(logger *slog.Logger) (*Store, error) {
	out, err := s.Cluster(logger)
	if err != nil {
		return nil, err
	}
	out.Archive, out.ArchiveRead, out.Ledgers = s.Archive, s.ArchiveRead, s.Ledgers
	if !sqlconn.IsPostgres(s.Archive) {
		out.Archive = strings.ToLower(s.Archive)
	}
	if err := cmp.Or(
		s.Blame("namespace", store.CheckNamespace(s.Namespace)),
		s.checkArchive(out.Archive),
		s.require(!out.Outside() || s.Given("namespace"), "namespace",
			"with --etcd it has no default, since two services in one namespace would settle each other's keys: "+
				"name this service's own, or pass `--namespace default` for a store that was made without one"),
		s.require(s.ArchiveRead == "" || sqlconn.IsPostgres(s.Archive), "archive-read", "a replica needs a postgres:// URL in --archive"),
		s.Blame("archive-read", checkPostgres(s.ArchiveRead, s.Namespace)),
		s.Blame("sqltx", checkLedgers(s.Ledgers)),
	); err != nil {
		return nil, err
	}
	if s.EncryptionKeys != "" {
		text, err := os.ReadFile(s.EncryptionKeys)
		if err == nil {
			out.Config.Keys, err = store.ParseKeyring(string(text))
		}
		if err != nil {
			return nil, s.Blame("encryption-keys", err)
		}
	}
	return out, nil
}

func (s *Settings) checkArchive(target string) error {
	switch target {
	case "", ArchiveSQLite:
		return s.require(len(s.Etcd)+len(s.Peers) == 0, "archive",
			"with --etcd or --peers every instance needs the same archive: give a postgres:// URL, or none to forget keys after the retention "+
				"(`idem archive move` takes a lone server's to PostgreSQL)")
	case ArchiveNone:
		return nil
	}
	return cmp.Or(
		s.require(sqlconn.IsPostgres(target), "archive", "use a postgres:// URL, sqlite or none"),
		s.Blame("archive", checkPostgres(target, s.Namespace)),
	)
}

func checkPostgres(url, namespace string) error {
	if url == "" {
		return nil
	}
	db, err := archive.OpenPostgres(url, namespace)
	if err != nil {
		return err
	}
	return db.Close()
}

// reveal returns the secret that the settings name and name-file give.
func (s *Settings) reveal(name string, secret Secret) (string, error) {
	if secret.file == "" {
		return secret.text, nil
	}
	if secret.text != "" {
		return "", s.Blame(name, fmt.Errorf("give the secret or its file (%s), not both", s.where(name+"-file")))
	}
	data, err := os.ReadFile(secret.file)
	text := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	if err == nil && text == "" {
		err = errors.New("the file is empty")
	}
	return text, s.Blame(name+"-file", err)
}
