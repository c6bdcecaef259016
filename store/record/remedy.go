package record

// Remedy is the part of an error that says what to do about it, in the terms of the
// Go API. A program whose users see other terms, such as flags, finds it with
// errors.As and shows its own words in its place.
type Remedy string

func (r Remedy) Error() string { return string(r) }

// The remedies of package store's errors.
const (
	RestoreOrReopen Remedy = "restore it, or call Reopen to go on without what was lost"
	FinishRestore   Remedy = "call Restore again, or Reopen"
	CheckBothTiers  Remedy = "pass Open this store's own client and archive, or if etcd was lost, restore it or call Reopen"
	CheckArchive    Remedy = "pass the store's own archive, or if that was lost, restore it or call Reopen"
	PassOwnArchive  Remedy = "pass the store's own archive, or a new one"
	PassArchive     Remedy = "pass the archive that it has"
	PassNoArchive   Remedy = "pass a nil archive, or call Reopen to give it this one"
	PassNewArchive  Remedy = "pass the new archive"
	FinishMove      Remedy = "call FinishMove first, or pass the old archive"
	EmptyTarget     Remedy = "call CopyArchive with an empty one"
	ReopenOnTarget  Remedy = "if the store had moved already, call Reopen with the new archive, which keeps them; otherwise call CopyArchive with another"
	CheckThenMove   Remedy = "call Check, and then CopyArchive again"
	CheckThenErase  Remedy = "call Check, and then Erase again"
	MatchTenantRule Remedy = "set Config.TenantRule to that rule, or change it on purpose with ChangeSettings"
	PassKeys        Remedy = "set Config.Keys, or stop encrypting on purpose with ChangeSettings"
	LowerRetention  Remedy = "lower it on purpose with ChangeSettings"
	PassReconciler  Remedy = "add it to Config.Reconcilers"
	StartToUpgrade  Remedy = "call Start once, which moves it on, or use the version of idem that runs on it"
	StopOrUpgrade   Remedy = "stop them all first, or set RunnerConfig.Upgrade, after which they refuse new keys"
	DropScoping     Remedy = "call DropScoping for one under which no more retries can come"
	WaitOrForce     Remedy = "wait until then, or set Resolution.Force if you know that it has stopped"

	ResumeOrWholeFlow Remedy = "call Resume to have it go on, or set Resolution.WholeFlow to end it with no further step"
	JudgeWholeFlow    Remedy = "look into every step, and set Resolution.WholeFlow"
)

// The remedies of packages embedded, dial and tenant. Config is that package's own.
const (
	NameServersDir   Remedy = "give Attach the directory that the server uses"
	UseAnotherDir    Remedy = "give this one another Config.Dir"
	ListPeers        Remedy = "set Config.Peers"
	NameAPeer        Remedy = "correct Config.Name"
	SecurePeersOrNot Remedy = "set only one of Config.TLS and Config.InsecurePeers"
	MakePeerCerts    Remedy = "make them with CreateCerts and set Config.TLS, or set Config.InsecurePeers on a private network"
	MatchPeerScheme  Remedy = "use http:// with Config.InsecurePeers, and https:// without it"
	AddMember        Remedy = "on a member, call AddMember first"
	RemoveMember     Remedy = "call RemoveMember first"
	ReplaceMember    Remedy = "on another member call RemoveMember and AddMember, then start again"
	RejoinMember     Remedy = "empty its data directory and add it again with AddMember"
	ReplaceEtcdData  Remedy = "move the folder etcd out of the data directory and keep the archive, then call Reopen, or Restore a backup"
	ListFuturePeers  Remedy = "list in Config.Peers the members that it will have, too"
	RestartAsMember  Remedy = "start it with its future members in Config.Peers, and then call AddMember"
	InviteMembers    Remedy = "call AddMember for each new member"
	SecureGateways   Remedy = "set Config.Peers and Config.TLS"
	PassEtcdUser     Remedy = "set Config.User, or give a client certificate that names one"
	PassEtcdKeyPair  Remedy = "set both Config.Cert and Config.Key"
	PassJWTSettings  Remedy = "set Config.JWKSURL, Config.JWTIssuer and Config.JWTAudience"
)
