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
		"store/commit.go", `op := clientv3.OpPut(key, "")`,
		`op := clientv3.OpPut(key, ""); if key == open && c.next.State == Processing { op = clientv3.OpPut(key, "", clientv3.WithLease(clientv3.LeaseID(c.next.Owner))) }`,
		"store", []string{"TestRecordOutlivesItsLease"},
	},
	{
		"every write compares its attempt",
		"store/commit.go", "if revision == 0 {", "if revision != 0 { ifs = nil } else {",
		"store", []string{
			"TestDelayedWriteMissesTheNextAttempt/finish", "TestDelayedWriteMissesTheNextAttempt/release",
			"TestDelayedWriteMissesTheNextAttempt/mark", "TestDelayedWriteMissesTheNextAttempt/verdict",
		},
	},
	{
		"an ambiguous claim rewrites the owner key",
		"store/claim.go", "= true, term.Lease, g.ownerRevision", "= true, nil, g.ownerRevision",
		"store", []string{"TestStrayClaimCannotLand"},
	},
	{
		"an ambiguous claim knows its own token",
		"store/claim.go", "case record.token.equal(mine.token):", "case false:",
		"store", []string{"TestLostReply/open"},
	},
	{
		"a late success looks in the archive",
		"store/claim.go", "	record, copiedThrough, err := r.lookupFor(ctx, c)\n", "	record, copiedThrough, err := r.lookupFor(ctx, c)\nif c.late != nil { record = nil }\n",
		"store", []string{"TestLateSuccessLooksInTheArchive"},
	},
	{
		"no effect waits for the max execution",
		"store/reconcile.go", "&& tooEarlyBy > 0:", "&& tooEarlyBy > 0 && time.Since(letter.seen) < record.MaxExecution:",
		"store", []string{"TestNoEffectCountsOnlyIfAskedAfterTheMaxExecution"},
	},
	{
		"a claim compares the horizon",
		"store/commit.go", "atMost(s.keys.horizon, g.copiedThrough),", "",
		"store", []string{"TestLookupThatRacedAnEviction"},
	},
	{
		"a claim compares copying",
		"store/commit.go", "atLeast(s.keys.copying, g.copiedThrough),", "",
		"store", []string{"TestEtcdRestoredFromAnOldSnapshot"},
	},
	{
		"the copier stops at a gap",
		"store/meta.go", "if copiedThrough < horizon {", "if false {",
		"store", []string{"TestCopierStopsAtAGap"},
	},
	{
		"the horizon only rises",
		"store/copy.go", "[]clientv3.Cmp{atMost(key, revision-1)}", "nil",
		"store", []string{"TestDelayedRaiseCannotLowerTheHorizon"},
	},
	{
		"eviction deletes by mod revision",
		"store/evict.go", "clientv3.OpTxn([]clientv3.Cmp{unchanged(k.key, k.revision)}, []clientv3.Op{clientv3.OpDelete(k.key)}, nil)", "clientv3.OpDelete(k.key)",
		"store", []string{"TestDelayedEvictionMissesANewRecord"},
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
		"store/resolve.go", "if !record.fenced {\n\t\treturn nil", "if true {\n\t\treturn nil",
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
