package rules

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/test/overlay"
)

var rules = []struct {
	name           string
	file, old, new string
	pkg            string
	tests          []string
}{
	{
		"the record is never leased",
		"store/internal/hot/commit.go", "add(open, codec.EncodeRecord(next))",
		`add(open, codec.EncodeRecord(next)); if !next.IsDeadLetter() { then[0] = clientv3.OpPut(open, string(codec.EncodeRecord(next)), clientv3.WithLease(clientv3.LeaseID(next.Owner))) }`,
		"store", []string{"TestRecordOutlivesItsLease"},
	},
	{
		"every write compares its attempt",
		"store/internal/hot/commit.go", "if t.Expect == state.Absent {", "if t.Expect != state.Absent { ifs = nil } else {",
		"store", []string{
			"TestDelayedWriteMissesTheNextAttempt/finish", "TestDelayedWriteMissesTheNextAttempt/release",
			"TestDelayedWriteMissesTheNextAttempt/mark", "TestDelayedWriteMissesTheNextAttempt/verdict",
		},
	},
	{
		"an ambiguous claim rewrites the owner key",
		"store/internal/state/claim.go", "c.sent = mayYetLand", "c.sent = mayHaveLanded",
		"store", []string{"TestStrayClaimCannotLand"},
	},
	{
		"an ambiguous claim knows its own token",
		"store/internal/state/claim.go", "case c.owns(r):", "case false:",
		"store", []string{"TestLostReply/open"},
	},
	{
		"a late success looks in the archive",
		"store/internal/state/claim.go", "if seen.Record != nil {", "if seen.Record != nil && c.purpose != ToFinish {",
		"store", []string{"TestLateSuccessLooksInTheArchive"},
	},
	{
		"no effect waits for the max execution",
		"store/internal/recovery/asker.go", "Waited: waited}", "Waited: max(waited, time.Since(seen))}",
		"store", []string{"TestNoEffectCountsOnlyIfAskedAfterTheMaxExecution"},
	},
	{
		"no effect waits while the owner listens",
		"store/record/record.go", "max(r.MaxExecution, r.Listen)", "r.MaxExecution",
		"store", []string{"TestNoEffectIsNotBelievedWhileTheOwnerListens"},
	},
	{
		"a rerun that had no effect leaves the doubt",
		"store/internal/state/report.go", "case r.Rerun:", "case false:",
		"store", []string{"TestRerun"},
	},
	{
		"a success with no trace stops no effect",
		"store/internal/state/recovery.go", "case t.Fences && settings.distrusts(letter):", "case false:",
		"store", []string{"TestSuccessWithNoTraceStopsNoEffectOnItsRoute"},
	},
	{
		"a claim compares the horizon",
		"store/internal/hot/commit.go", "atMost(l.horizon, g.Through),", "",
		"store", []string{"TestLookupThatRacedAnEviction"},
	},
	{
		"a claim compares copying",
		"store/internal/hot/commit.go", "atLeast(l.copying, g.Through),", "",
		"store", []string{"TestEtcdRestoredFromAnOldSnapshot"},
	},
	{
		"the copier stops at a gap",
		"store/internal/state/settings.go", "if through < horizon {", "if false {",
		"store", []string{"TestCopierStopsAtAGap"},
	},
	{
		"the horizon only rises",
		"store/internal/hot/outbox.go", "[]clientv3.Cmp{atMost(mark, p-1)}", "nil",
		"store", []string{"TestDelayedRaiseCannotLowerTheHorizon"},
	},
	{
		"eviction deletes by mod revision",
		"store/internal/hot/outbox.go", "clientv3.OpTxn([]clientv3.Cmp{o.stillAt(k)}, []clientv3.Op{clientv3.OpDelete(k.name)}, nil)", "clientv3.OpDelete(k.name)",
		"store", []string{"TestDelayedEvictionMissesANewRecord"},
	},
	{
		"expiry goes by the slowest clock",
		"store/internal/tiers/retention.go", "seen.clocks.After(time.Since(seen.since), length, now).Slowest().Add(-length)", "now.Add(-length)",
		"store", []string{"TestOneWrongStartLosesNothing/a_fast_clock/none"},
	},
	{
		"the store keeps its longest retention",
		"store/internal/tiers/declare.go", "max(s.Retention, retention)", "retention",
		"store", []string{"TestOneWrongStartLosesNothing/a_short_retention/none"},
	},
	{
		"the ledger's row needs a lower fence",
		"store/sqltx/statements.go", " AND idem_effects.fence < excluded.fence`", "`",
		"store/sqltx", []string{"TestOnlyTheWriteDecides"},
	},
	{
		"the ledger's row must have no response",
		"store/sqltx/statements.go", "WHERE idem_effects.status IS NULL AND", "WHERE",
		"store/sqltx", []string{"TestOnlyTheWriteDecides"},
	},
	{
		"an operator's no effect writes the ledger's row",
		"store/internal/state/recovery.go", "return letter.Fenced && outcome == record.NoEffect", "return false",
		"store/sqltx", []string{"TestOperatorsNoEffectFencesTheAttemptOut"},
	},
}

func TestEachRuleHasATestThatFailsWithoutIt(t *testing.T) {
	for _, rule := range rules {
		t.Run(rule.name, func(t *testing.T) {
			flag := overlay.Flag(t, overlay.Patch{File: rule.file, Old: rule.old, New: rule.new})
			if os.Getenv("IDEM_RULES") != "1" {
				t.Skip("the patch still applies; set IDEM_RULES=1 to build and run it")
			}
			parent, _, _ := strings.Cut(rule.tests[0], "/")
			cmd := exec.CommandContext(t.Context(), "go", "test", flag, "-vet=off", "-ldflags=-s -w", "-count=1", "-run", "^"+parent+"$", "./"+rule.pkg)
			cmd.Dir = overlay.Root
			out, err := cmd.CombinedOutput()
			require.Error(t, err, "it passed without the rule")
			for _, test := range rule.tests {
				require.Contains(t, string(out), "--- FAIL: "+test)
			}
		})
	}
}
