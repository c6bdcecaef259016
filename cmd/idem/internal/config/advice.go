package config

import (
	"errors"
	"strings"

	"github.com/idem/idem/store/record"
)

const reopenAdvice = "restore it, or run `idem reopen` to go on without what was lost"

// advice has the command line's words for each of the libraries' remedies.
var advice = map[record.Remedy]string{
	record.RestoreOrReopen: reopenAdvice,
	record.FinishRestore:   "finish `idem restore`, or run `idem reopen`",
	record.CheckBothTiers:  "correct the etcd or archive setting, or if etcd was lost, " + reopenAdvice,
	record.CheckArchive:    "correct --archive (a move to PostgreSQL begins with `idem archive move`), or if the archive was lost, " + reopenAdvice,
	record.PassOwnArchive:  "correct --archive",
	record.PassArchive:     "pass it in --archive",
	record.PassNoArchive:   "pass `--archive none`, or run `idem reopen` to give it this archive",
	record.PassNewArchive:  "pass its postgres:// URL in --archive",
	record.FinishMove:      "restart the server that has the SQLite file with this --archive, and until then leave --archive out",
	record.EmptyTarget:     "run `idem archive move` with an empty database",
	record.ReopenOnTarget:  "if the store had moved already, run `idem reopen` with this --archive, which keeps them; otherwise run `idem archive move` with an empty database",
	record.CheckThenErase:  "run `idem check`, and then erase again",
	record.CheckThenMove:   "run `idem check` with the old flags, and then `idem archive move` again",
	record.MatchTenantRule: "pass that rule, or change it on purpose with `idem settings set --tenant RULE`",
	record.PassKeys:        "pass the key file in --encryption-keys, or stop encrypting on purpose with `idem settings set --encryption off`",
	record.LowerRetention:  "lower it on purpose with `idem settings set --retention`",
	record.PassReconciler:  "pass the ledger's database under that name, as --sqltx NAME=DATABASE",
	record.StartToUpgrade:  "run `idem serve` once, which moves it on, or use the version of idem that runs on it",
	record.StopOrUpgrade:   "stop them all first, or pass --upgrade, after which they refuse new keys",
	record.DropScoping:     "see `idem status`, and run `idem settings drop-scoping NAME` for one under which no more retries can come",
	record.WaitOrForce:     "wait until then, or pass --force if you know that it has stopped",

	record.ResumeOrWholeFlow: "run `idem keys resume` to have it go on, or pass --whole-flow to end it with no further step",
	record.JudgeWholeFlow:    "look into every step, and pass --whole-flow",

	record.NameServersDir:   "pass the --data-dir that the server uses",
	record.UseAnotherDir:    "give this one another --data-dir",
	record.ListPeers:        "pass --peers",
	record.NameAPeer:        "correct --name",
	record.SecurePeersOrNot: "pass only one of --peer-certs and --insecure-peers",
	record.MakePeerCerts:    "make them with `idem cluster certs`, or pass --insecure-peers on a private network",
	record.MatchPeerScheme:  "use http:// with --insecure-peers, and https:// without it",
	record.AddMember:        "on a member, run `idem cluster add NAME=URL` first",
	record.RemoveMember:     "run `idem cluster remove NAME` first",
	record.ReplaceMember:    "on another member run `idem cluster remove NAME` and `idem cluster add NAME=URL`, then start again",
	record.RejoinMember:     "empty its data directory and add it again with `idem cluster add`",
	record.ReplaceEtcdData:  "move the folder etcd out of the data directory and keep the archive, then run `idem reopen`, or `idem restore` a backup",
	record.ListFuturePeers:  "list in --peers the members that it will have, too",
	record.RestartAsMember:  "restart it with --name, --peer-certs and all its future members in --peers, and run `idem cluster add` for each",
	record.InviteMembers:    "run `idem cluster add NAME=URL` for each new member",
	record.SecureGateways:   "--etcd-listen needs --name, --peers and --peer-certs",
	record.PassEtcdUser:     "give --etcd-user, or a client certificate that names one",
	record.PassEtcdKeyPair:  "pass both --etcd-cert and --etcd-key",
	record.PassJWTSettings:  "pass --jwks-url, --jwt-issuer and --jwt-audience",
}

// Advise returns an error's text, with its remedies in terms of commands and flags.
func Advise(err error) string {
	text := err.Error()
	for remedy, words := range advice {
		if errors.Is(err, remedy) {
			text = strings.ReplaceAll(text, remedy.Error(), words)
		}
	}
	return text
}
