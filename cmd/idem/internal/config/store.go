package config

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"strings"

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

// storeSettings are those of GroupStore.
type storeSettings struct {
	File                          string
	DataDir                       string
	Etcd                          []string
	EtcdCACert, EtcdCert, EtcdKey string
	EtcdUser                      string
	EtcdPassword                  Secret
	Namespace                     string
	Archive, ArchiveRead          string
	EncryptionKeys                string
	Ledgers                       []Ledger
}

func (s *storeSettings) declareStore(add declarer) {
	add("config", Text(&s.File, kindFile), "a YAML file of settings and routes")
	add("data-dir", Text(&s.DataDir, kindDir), "the directory of embedded etcd and SQLite (default "+DefaultDataDir+", except for serve and bench)")
	add("etcd", texts(&s.Etcd, "URLS"), "an outside etcd cluster, or embedded members' --etcd-listen, in place of --data-dir")
	add("etcd-cacert", Text(&s.EtcdCACert, kindFile), "the CA of that cluster")
	add("etcd-cert", Text(&s.EtcdCert, kindFile), "a client certificate for it")
	add("etcd-key", Text(&s.EtcdKey, kindFile), "that certificate's key")
	add("etcd-user", Text(&s.EtcdUser, "NAME[:PASSWORD]"), "an etcd user")
	add("etcd-password", Text(&s.EtcdPassword.text, "SECRET"), "that user's password")
	add("etcd-password-file", Text(&s.EtcdPassword.file, kindFile), "a file with that password")
	add("namespace", Text(&s.Namespace, "NAME"), "separates stores that share an etcd; with --etcd it must be given")
	add("archive", Text(&s.Archive, "URL"), "a postgres:// URL, or none to forget keys after the retention (default sqlite, for a lone server)")
	add("archive-read", Text(&s.ArchiveRead, "URL"), "a nearby replica of the archive, for look-ups")
	add("encryption-keys", Text(&s.EncryptionKeys, kindFile), "encrypt responses with the first key in this file, and decrypt with any")
	add("sqltx", ledgers(&s.Ledgers), "a ledger's database, for the routes that give its name (sqltx, unless NAME says otherwise): a postgres:// URL or a SQLite file; may be repeated")
}

// memberSettings are those of GroupMember.
type memberSettings struct {
	Quota                         int64
	EtcdListen                    string
	Name, PeerListen              string
	Peers                         []string
	PeerCerts                     string
	PeerCACert, PeerCert, PeerKey string
	InsecurePeers                 bool
}

func (s *memberSettings) declareMember(add declarer) {
	add("quota", Size(&s.Quota, embedded.MinQuota, embedded.MaxQuota), "the most that etcd may hold; with --etcd, the quota of a cluster too old to report it")
	add("name", Text(&s.Name, "NAME"), "which of --peers this member is")
	add("peers", texts(&s.Peers, "NAME=URL,..."), "all members of the embedded cluster")
	add("peer-listen", Address(&s.PeerListen), "the address to listen on for peers (default from this member's URL)")
	add("etcd-listen", Address(&s.EtcdListen), "the address on which gateways with no vote reach this member, over mutual TLS (default none)")
	add("peer-certs", Text(&s.PeerCerts, kindDir), "the directory that 'idem cluster certs' wrote, in place of the next three")
	add("peer-cacert", Text(&s.PeerCACert, kindFile), "the CA that signs every member and nothing else")
	add("peer-cert", Text(&s.PeerCert, kindFile), "this member's certificate")
	add("peer-key", Text(&s.PeerKey, kindFile), "that certificate's key")
	add("insecure-peers", boolean(&s.InsecurePeers), "no TLS between members: whoever reaches the port can change every record")
}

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
