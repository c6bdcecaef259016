package store_test

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/hex"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
	"github.com/idem/idem/store/sqlconn"
)

// flipInEtcd changes one bit in the value of a key's record, at an offset from its start or its end.
func (g *rig) flipInEtcd(under, key string, at int) {
	g.Helper()
	resp, err := g.etcd.Get(g.Context(), prefix+under+idOf(key).String(), clientv3.WithPrefix())
	require.NoError(g, err)
	require.NotEmpty(g, resp.Kvs)
	for _, kv := range resp.Kvs {
		kv.Value[(at+len(kv.Value))%len(kv.Value)] ^= 1
		_, err = g.etcd.Put(g.Context(), string(kv.Key), string(kv.Value))
		require.NoError(g, err)
	}
}

func (g *rig) rawArchive() *sql.DB {
	g.Helper()
	db, err := sqlconn.Open(g.path)
	require.NoError(g, err)
	g.Cleanup(func() { _ = db.Close() })
	return db
}

// spoil changes the archive as a bad disk would: past its triggers.
func (g *rig) spoil(statement, key string) {
	g.Helper()
	db, id := g.rawArchive(), idOf(key)
	defer db.Close()
	_, err := db.Exec("DROP TRIGGER IF EXISTS receipts_no_update; " + statement +
		" WHERE seq = (SELECT seq FROM receipts WHERE id = x'" + hex.EncodeToString(id[:]) + "')")
	require.NoError(g, err)
}

// otherAmount turns the body "key#1" into "key#3".
const otherAmount = "UPDATE responses SET value = unhex(replace(hex(value), '2331', '2333'))"

func (n *node) check(opts store.CheckOptions) store.CheckReport {
	n.rig.Helper()
	report, err := n.Store().Check(n.rig.Context(), opts)
	require.NoError(n.rig, err)
	return report
}

func (n *node) requireCheck(opts store.CheckOptions, damaged, repaired int) {
	n.rig.Helper()
	report := n.check(opts)
	require.Equal(n.rig, [2]int{damaged, repaired}, [2]int{report.Damaged, report.Repaired}, "damaged and repaired: %+v", report.Findings)
}

func (n *node) requireRefused(key string) {
	n.rig.Helper()
	_, err := n.try(key)
	require.ErrorIs(n.rig, err, store.ErrUnavailable)
	require.ErrorIs(n.rig, err, store.ErrDamaged)
}

// requireTheRestWorks returns how many records a listing marks as damaged.
func (n *node) requireTheRestWorks(records int) (marked int) {
	g := n.rig
	g.Helper()
	_, err := n.Store().Status(g.Context())
	require.NoError(g, err)
	listed := 0
	for r, err := range n.Store().List(g.Context(), store.Filter{}) {
		require.NoError(g, err)
		if listed++; r.Cause == store.CauseDamaged {
			require.Nil(g, r.Response)
			marked++
		}
	}
	require.Equal(g, records, listed)
	info, err := n.Store().Backup(g.Context(), io.Discard)
	require.NoError(g, err)
	require.Equal(g, records, info.Open+info.Finished)
	return marked
}

func TestDamageInTheArchiveIsRefusedFoundAndRepaired(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	for _, key := range []string{"body", "receipt", "both", "bit", "sound"} {
		n.pay(key)
	}
	g.awaitEvicted()
	n.requireCheck(store.CheckOptions{}, 0, 0)
	g.spoil(otherAmount, "body")
	g.spoil("UPDATE receipts SET status = 500, fence = 1", "receipt")
	g.spoil("UPDATE receipts SET state = 77, started_at = -1 << 62", "both")
	g.spoil("DELETE FROM responses", "both")
	g.spoil("UPDATE receipts SET status = status + 2", "bit")
	g.spoil("DELETE FROM responses", "bit")

	n = g.start()
	for _, key := range []string{"body", "both", "bit"} {
		n.requireRefused(key)
	}
	n.awaitLog("it is damaged")
	require.Equal(t, "sound#1", n.pay("sound"))
	require.Equal(t, 3, n.requireTheRestWorks(5))

	n.requireCheck(store.CheckOptions{DryRun: true}, 4, 0)
	n.requireCheck(store.CheckOptions{}, 4, 2)
	require.Equal(t, 201, n.record("bit").Status)
	n.requireCheck(store.CheckOptions{AcceptLoss: true}, 2, 2)
	n.requireCheck(store.CheckOptions{}, 0, 0)
	_, err := n.try("body")
	require.ErrorIs(t, err, store.ErrResponseExpired)
	_, err = n.try("both")
	require.ErrorIs(t, err, store.ErrInDoubt)
	require.Equal(t, 2, g.ran("body")+g.ran("both"))
}

// endless is an archive in which damage hides where the receipts end.
type endless struct{ *tappedArchive }

func (endless) End(context.Context) (int64, error) { return 0, store.ErrDamaged }

func TestACheckGoesOnPastReceiptsThatItCannotList(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	n.pay("k")
	n.stop()
	g.flipInEtcd("done/", "k", -1)
	tool, err := store.Open(t.Context(), g.etcd, endless{g.archive}, store.Config{})
	require.NoError(t, err)
	report, err := tool.Check(t.Context(), store.CheckOptions{DryRun: true})
	require.NoError(t, err)
	require.Len(t, report.Findings, 2)
	require.Contains(t, report.Findings[0].Problem, "the receipts can't be read")
	require.Equal(t, "etcd", report.Findings[1].Where)
}

func TestTheBackgroundCheckRepairsEachTierFromTheOther(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start()
	for _, key := range []string{"hot", "cold", "lost"} {
		n.pay(key)
		g.awaitCopied(key)
	}
	n.stop()
	g.flipInEtcd("done/", "hot", 0)
	g.spoil(otherAmount, "cold")
	g.flipInEtcd("done/", "lost", -6)
	g.spoil(otherAmount, "lost")

	n = g.start(func(_ *store.Config, c *store.RunnerConfig) { c.CheckInterval = 50 * time.Millisecond })
	n.awaitMetric("idem_repaired_values", 2)
	n.awaitMetric("idem_damaged_values", 2)
	require.Equal(t, "hot#1", n.pay("hot"))
	n.requireRefused("lost")
	n.check(store.CheckOptions{AcceptLoss: true})
	n.awaitMetric("idem_damaged_values", 0)
	require.Equal(t, 1, g.ran("lost"))
}

func TestADamagedRecordHoldsUpNoCopyingOrEviction(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	g.archive.frozen.Store(true)
	n := g.start()
	n.pay("bad")
	n.give(request("settled"), store.Verdict{Outcome: store.Unknown})
	require.NoError(t, n.resolve("settled", executed("by hand")))
	n.stop()
	g.flipInEtcd("done/", "bad", -6)
	g.flipInEtcd("log/", "settled", 3)
	g.archive.frozen.Store(false)

	n = g.start(shortWindow)
	n.pay("good")
	g.awaitEvicted()
	n.requireRefused("bad")
	require.Equal(t, "by hand", n.pay("settled"))
	require.Equal(t, 1, n.requireTheRestWorks(3))
	require.NotEmpty(t, n.logKinds("settled"))
}

func TestADamagedOpenRecordIsReportedAndCanBeSettled(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	dead := g.start()
	dead.give(request("letter"), store.Verdict{Outcome: store.Unknown})
	dead.begin(request("running"))
	dead.begin(request("abandoned"))
	owner := dead.record("abandoned").Owner
	dead.crash()
	const inFingerprint = 10
	g.flipInEtcd("open/", "running", inFingerprint)
	g.flipInEtcd("unsettled/", "letter", 0)
	_, err := g.etcd.Revoke(t.Context(), clientv3.LeaseID(owner))
	require.NoError(t, err)

	n := g.start()
	n.awaitState("abandoned", store.InDoubt)
	n.requireRefused("letter")
	require.Equal(t, 2, n.requireTheRestWorks(3))
	report, err := n.Store().Check(t.Context(), store.CheckOptions{})
	require.NoError(t, err)
	require.Contains(t, report.Findings, store.Finding{
		Where: "etcd", ID: idOf("letter"), Open: true,
		Problem: "record " + idOf("letter").String() + ": unreadable stored data: it is damaged: its checksum does not match",
	})

	require.Equal(t, "running", n.record("running").Key)
	g.await("a verdict", func() bool { return n.resolve("running", executed("by hand")) == nil })
	require.Equal(t, "by hand", n.pay("running"))
	require.NoError(t, n.resolve("letter", noEffect))
	require.Equal(t, "letter#1", n.pay("letter"))
	n.requireCheck(store.CheckOptions{}, 0, 0)
}

func TestReopenRebuildsADeadLetterFromADamagedCopy(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	n.give(request("k"), store.Verdict{Outcome: store.Unknown})
	g.awaitEvicted()
	n.stop()
	db, err := sqlconn.Open(g.path)
	require.NoError(t, err)
	defer db.Close()
	_, err = db.Exec("UPDATE log_values SET value = unhex(hex(value) || '00')")
	require.NoError(t, err)
	_, err = g.etcd.Delete(t.Context(), prefix, clientv3.WithPrefix())
	require.NoError(t, err)

	_, err = store.Reopen(t.Context(), g.etcd, g.cold(), store.Config{}, store.ReopenOptions{})
	require.NoError(t, err)
	_, err = g.start().try("k")
	require.ErrorIs(t, err, store.ErrInDoubt)
}

func TestAChainOfBackupsRestoresWithTrueFigures(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	n := g.start(shortWindow)
	backUp := func(earlier []byte) ([]byte, store.BackupInfo) {
		var out bytes.Buffer
		take := func() (store.BackupInfo, error) {
			return n.Store().BackupAfter(t.Context(), &out, bytes.NewReader(earlier))
		}
		if earlier == nil {
			take = func() (store.BackupInfo, error) { return n.Store().Backup(t.Context(), &out) }
		}
		info, err := take()
		require.NoError(t, err)
		return out.Bytes(), info
	}
	n.pay("old")
	for _, key := range []string{"freed", "settled", "open"} {
		n.give(request(key), store.Verdict{Outcome: store.Unknown})
	}
	g.awaitEvicted()
	full, _ := backUp(nil)
	n.pay("middle")
	require.NoError(t, n.resolve("freed", noEffect))
	g.awaitEvicted()
	first, info := backUp(full)
	require.Equal(t, store.BackupInfo{At: info.At, Open: 2, Finished: 1, Archived: 1, Logs: 1}, info)

	n.stop()
	n = g.start()
	require.NoError(t, n.resolve("settled", executed("by hand")))
	g.awaitCopied("settled")
	n.stop()
	last, info := backUp(first)
	require.Equal(t, store.BackupInfo{At: info.At, Open: 1, Finished: 1, Hot: 1, Archived: 1, Logs: 1, Stopped: true}, info)

	to := newRig(t)
	restore := func(backups ...[]byte) (store.Gap, error) {
		var rest []io.Reader
		for _, backup := range backups[1:] {
			rest = append(rest, bytes.NewReader(backup))
		}
		return store.Restore(t.Context(), to.etcd, to.cold(), store.Config{}, bytes.NewReader(backups[0]), rest...)
	}
	for _, broken := range [][][]byte{{last}, {full, last}, {first, last}} {
		_, err := restore(broken...)
		require.ErrorContains(t, err, "the one that it follows is missing")
	}
	gap, err := restore(last, full, first)
	require.NoError(t, err)
	require.Equal(t, store.Gap{StoppedAt: info.At}, gap)

	n = to.start()
	for key, body := range map[string]string{"old": "old#1", "middle": "middle#1", "settled": "by hand", "freed": "freed#1"} {
		require.Equal(t, body, n.pay(key))
	}
	require.Equal(t, map[string]int{"freed": 1}, to.runs)
	require.Equal(t, store.InDoubt, n.record("open").State)
	require.Equal(t, []store.LogKind{store.LogNoEffect}, n.logKinds("freed"))
	n.requireCheck(store.CheckOptions{}, 0, 0)
	_, err = n.Store().BackupAfter(t.Context(), io.Discard, bytes.NewReader(last))
	require.ErrorContains(t, err, "take a full one")
}

// damageJane leaves the order "jane" with a damaged record in each place where one can be, and
// a sound one in each tier. It returns a runner that has none of them in its cache.
func damageJane(g *rig) *node {
	n := g.start(shortWindow)
	n.give(ordered("bad in the archive", "jane"), executed("card#1"))
	n.give(ordered("good in the archive", "jane"), executed("secret"))
	g.awaitEvicted()
	n.stop()
	n = g.start()
	for _, key := range []string{"bad letter", "bad entry"} {
		n.give(ordered(key, "jane"), unknown)
	}
	n.free("bad entry", "not at the bank")
	n.give(ordered("bad in etcd", "jane"), executed("card"))
	n.give(ordered("good in etcd", "jane"), executed("secret"))
	g.awaitCopied("good in etcd")
	n.stop()
	const inFingerprint = 10
	g.spoil(otherAmount, "bad in the archive")
	g.flipInEtcd("done/", "bad in etcd", inFingerprint)
	g.flipInEtcd("unsettled/", "bad letter", inFingerprint)
	g.flipInEtcd("log/", "bad entry", 3)
	return g.start()
}

func TestADamagedRecordEndsNoSearch(t *testing.T) {
	t.Parallel()
	n := damageJane(newRig(t))
	all := []string{"bad in the archive", "good in the archive", "bad letter", "bad in etcd", "good in etcd"}
	require.ElementsMatch(t, all, n.withOrder("jane"))
	found, err := n.Store().FindLabel(t.Context(), allOfJane.Label, 10)
	require.NoError(t, err)
	require.Len(t, found.Records, len(all))

	page, err := n.Store().PageLetters(t.Context(), record.LetterQuery{Filter: store.Filter{Limit: 10}})
	require.NoError(t, err)
	require.Len(t, page.Letters, 1)
	require.Equal(t, store.CauseDamaged, page.Letters[0].Cause)
}
