package e2e

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest/pgtest"
	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/plainetcd"
	"github.com/idem/idem/test/proc"
)

func TestTwoInstancesOnAnOutsideEtcd(t *testing.T) {
	t.Parallel()
	for name, archive := range map[string]func(testing.TB) string{"none": func(testing.TB) string { return "none" }, "postgres": pgtest.Database} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, where := newBank(t), []string{"--archive", archive(t), "--etcd", plainetcd.Start(t), "--namespace", "payments"}
			flags := b.flags(append(where, "--wait", "60s")...)
			us, eu := proc.Serve(t, slices.Concat(flags, []string{"--region", "us"})...), proc.Serve(t, flags...)
			first, retry := b.paySlowly(t, us.Gateway, "slow"), make(chan answer, 1)
			go func() { retry <- pay(eu.Gateway, "slow") }()
			require.Regexp(t, `(?s)Processing +1\n.*has never run.* us `, idem(t, append([]string{"status"}, where...)...))
			b.release()
			require.Equal(t, charge("slow", false), <-first)
			require.Equal(t, charge("slow", true), <-retry)
			require.Equal(t, "COMPLETED", lookUp(t, "slow", where...).State)
			require.Equal(t, 1, b.count("slow"))
			if name == "postgres" {
				requireRefusal(t, "not the store's archive", append(flags, "--archive", archive(t))...)
			}
			us.Stop(t)
			eu.Stop(t)
		})
	}
}

func TestAMemberThatWaitsForItsPeersAnswersAndStops(t *testing.T) {
	t.Parallel()
	member := proc.ServeCommand(newBank(t).flags("--data-dir", t.TempDir(), "--archive", "none", "--insecure-peers",
		"--name", "a", "--peers", "a=http://"+testenv.FreeAddress(t)+",b=http://"+testenv.FreeAddress(t))...).Start(t)
	admin, gateway := member.AwaitLog(t, `admin url=(\S+)\n`)[1], member.AwaitLog(t, `gateway url=(\S+)\n`)[1]
	require.Equal(t, http.StatusOK, get(admin+"/healthz").status)
	require.Equal(t, http.StatusServiceUnavailable, get(admin+"/readyz").status)
	requireProblem(t, "STORE_UNAVAILABLE", pay(gateway, "early"))
	member.Stop(t)
}

// A lone store moves to a cluster, which then loses a disk.
func TestTheLifeOfACluster(t *testing.T) {
	t.Parallel()
	b, root := newBank(t), t.TempDir()
	dir := func(name string) string { return filepath.Join(root, name) }
	lone := proc.Serve(t, b.flags("--data-dir", dir("lone"), "--archive", "none")...)
	pay(lone.Gateway, "old")
	idem(t, "backup", dir("backup"), "--data-dir", dir("lone"))
	lone.Stop(t)

	var pairs []string
	for _, name := range []string{"us", "eu", "ap"} {
		pairs = append(pairs, name+"=https://"+testenv.FreeAddress(t))
	}
	peers := strings.Join(pairs, ",")
	idem(t, "cluster", "certs", "--peers", peers, "--dir", dir("certs"))
	member := func(name, data string) []string {
		return []string{"--data-dir", dir(data), "--name", name, "--peers", peers, "--peer-certs", dir("certs"), "--archive", "none"}
	}
	run := func(name, data string) *proc.Process {
		return proc.Command{Args: append([]string{"cluster", "run"}, member(name, data)...)}.Start(t)
	}
	eu, ap := run("eu", "eu"), run("ap", "ap")
	idem(t, append([]string{"restore", dir("backup")}, member("us", "us")...)...)
	require.Equal(t, "COMPLETED", lookUp(t, "old", "--data-dir", dir("us")).State, "a member whose server is stopped")
	us := proc.Serve(t, b.flags(member("us", "us")...)...)
	require.Equal(t, charge("old", true), pay(us.Gateway, "old"))

	ap.Stop(t)
	idem(t, "cluster", "remove", "ap", "--data-dir", dir("eu"))
	invited := decode[struct{ Peers string }](t, idem(t, "cluster", "add", pairs[2], "--data-dir", dir("eu"), "-o", "json"))
	require.ElementsMatch(t, pairs, strings.Split(invited.Peers, ","))
	ap = proc.Serve(t, b.flags(member("ap", "new disk")...)...)
	require.Equal(t, charge("old", true), pay(ap.Gateway, "old"))
	require.Len(t, decode[store.Status](t, idem(t, "status", "--data-dir", dir("us"), "-o", "json")).Members, 3)
	require.Equal(t, 1, b.count("old"))
	us.Stop(t)
	eu.Stop(t)
}
