package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/show"
	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show members, owners, scopings, quota, dead letters, waiting events and archive lag",
		Long:  "Show the state of the store. The exit code is 1 if there is no quorum or the archive can't be used.",
		Example: `  idem status --data-dir /var/lib/idem
  idem status --config idem.yaml -o json`,
	}
	t := a.newTool(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return t.withStore(cmd.Context(), func(s *store.Store) error {
			status, err := s.Status(cmd.Context())
			switch {
			case err != nil:
				return err
			case a.json():
				err = show.JSON(a.out, status)
			default:
				err = printStatus(a.out, &status, len(t.settings.Etcd) > 0)
			}
			if err == nil && status.Archive != nil && status.Archive.Err != "" {
				err = fmt.Errorf("the archive can't be used: %s", status.Archive.Err)
			}
			return err
		})
	}
	return cmd
}

func printStatus(w io.Writer, st *store.Status, outside bool) error {
	t := show.NewTable(w)
	t.Row("Namespace", fmt.Sprintf("%s (store %s, format %d)", st.Namespace, st.Identity, st.Format))
	t.Row("Tenant rule", st.TenantRule)
	t.Row("Encryption", map[bool]string{true: "on", false: "off"}[st.Encrypted])
	t.Row("Processing", strconv.Itoa(st.Processing))
	t.Row("Dead letters", strconv.Itoa(st.DeadLetters))
	t.Field("Events waiting", describeEvents(st))
	t.Row("Finished in etcd", fmt.Sprint(st.Hot))
	switch {
	case st.Archive == nil:
		t.Row("Archive", "none: keys are forgotten after the retention")
	case st.Archive.Err != "":
		t.Row("Archive", "FAILING: "+st.Archive.Err)
	default:
		t.Row("Archive", fmt.Sprintf("lag %.1fs, copied through revision %d", st.Archive.LagSeconds, st.Archive.CopiedThrough))
	}
	if a := st.Archive; a != nil && a.ReplicaPassed {
		t.Row("Replica", fmt.Sprintf("%d revisions behind, and LACKS RECORDS that have left etcd: a failover to it would lose them", a.ReplicaBehind))
	} else if a != nil && a.ReplicaBehind > 0 {
		t.Row("Replica", fmt.Sprintf("%d revisions behind", a.ReplicaBehind))
	}
	t.Row("etcd", strings.TrimSpace(fmt.Sprintf("%s at revision %d", st.EtcdVersion, st.Revision)))
	t.Row("Quota", describeSpace(st))
	switch {
	case !outside:
		t.Row("Compaction", "automatic")
	case st.Compacted:
		t.Row("Compaction", "has run")
	default:
		t.Row("Compaction", "has never run: without etcd's --auto-compaction-retention it will fill up")
	}
	t.Field("Alarms", strings.Join(st.Alarms, ", "))
	return cmp.Or(t.Flush(), printOverShare(w, st.OverShare), printScopings(w, st.Scopings), printDistrusted(w, st.Distrusted), printMembers(w, st.Members), printOwners(w, st))
}

func describeEvents(st *store.Status) string {
	if st.Events == nil {
		return ""
	}
	text := fmt.Sprint(*st.Events)
	if *st.Events >= record.MaxEvents {
		text += "; FULL, so the oldest are dropped"
	}
	if _, sent := st.Leaders["events"]; !sent {
		text += "; no server has --events (`idem settings set --events off` stops noting them)"
	}
	return text
}

func describeSpace(st *store.Status) string {
	size := func(n int64) string { return humanize.IBytes(uint64(n)) }
	switch {
	case st.DBSize == 0:
		return "unknown: this etcd user may not read it"
	case st.Quota < 0:
		return fmt.Sprintf("off; %s taken, %s in use", size(st.DBSize), size(st.DBInUse))
	case st.Quota == 0:
		return fmt.Sprintf("not reported; %s taken, %s in use", size(st.DBSize), size(st.DBInUse))
	}
	return fmt.Sprintf("%s of %s taken (%d%%), %s in use", size(st.DBSize), size(st.Quota), 100*st.DBSize/st.Quota, size(st.DBInUse))
}

func printOverShare(w io.Writer, tenants []store.Excess) error {
	if len(tenants) == 0 {
		return nil
	}
	fmt.Fprintln(w)
	t := show.NewTable(w, "TENANT PAST ITS SHARE", "WHY ITS NEW KEYS ARE REFUSED")
	for _, over := range tenants {
		t.Row(cmp.Or(over.Tenant, `""`), over.Reason)
	}
	return t.Flush()
}

func printScopings(w io.Writer, scopings []store.Scoping) error {
	if len(scopings) == 0 {
		return nil
	}
	fmt.Fprintln(w)
	t := show.NewTable(w, "SCOPING", "TENANT RULE", "ADDED", "SETTINGS")
	for _, s := range scopings {
		if s.Inherited {
			s.Summary += "; has the records of format 1"
		}
		t.Row(s.Name, s.Rule, show.Time(s.AddedAt), s.Summary)
	}
	return t.Flush()
}

func printDistrusted(w io.Writer, distrusts []store.Distrust) error {
	if len(distrusts) == 0 {
		return nil
	}
	fmt.Fprintln(w, "\nOn these routes a success left no sqltx row, so \"no effect\" is left to an operator.\n"+
		"Fix the handler, settle the dead letters, and run `idem settings set --trust-route ROUTE`.")
	t := show.NewTable(w, "DISTRUSTED ROUTE", "RECONCILER", "SINCE", "SUCCESS WITH NO ROW")
	for _, d := range distrusts {
		t.Row(cmp.Or(d.Route, `""`), d.Reconciler, show.Time(d.At), d.ID.String())
	}
	return t.Flush()
}

func printMembers(w io.Writer, members []store.Member) error {
	fmt.Fprintln(w)
	t := show.NewTable(w, "MEMBER", "ID", "ROLE", "PEER URL")
	for _, m := range members {
		role := "follower"
		if m.Leader {
			role = "leader"
		} else if m.Learner {
			role = "learner"
		}
		t.Row(cmp.Or(m.Name, "(not started)"), m.ID, role, strings.Join(m.PeerURLs, ","))
	}
	return t.Flush()
}

func printOwners(w io.Writer, st *store.Status) error {
	if len(st.Owners) == 0 {
		_, err := fmt.Fprintln(w, "\nNo owners: no server runs on this store, so nothing is recovered or archived.")
		return err
	}
	fmt.Fprintln(w)
	t := show.NewTable(w, "OWNER", "HOST", "PID", "REGION", "SINCE", "JOBS")
	for _, o := range st.Owners {
		jobs := slices.DeleteFunc(slices.Sorted(maps.Keys(st.Leaders)), func(job string) bool { return st.Leaders[job].Lease != o.Lease })
		t.Row(o.Lease, o.Host, strconv.Itoa(o.PID), o.Region, show.Time(o.StartedAt), strings.Join(jobs, ","))
	}
	return t.Flush()
}
