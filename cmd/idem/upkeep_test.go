package main

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/storetest"
	"github.com/idem/idem/store/storetest/testenv"
)

func TestAnIncrementalBackupRestoresWithItsFullOne(t *testing.T) {
	s := newShop(t)
	full, later := filepath.Join(t.TempDir(), "full.gz"), filepath.Join(t.TempDir(), "later.gz")
	s.do(request("first"), executed(201, ""))
	s.idem(exitDone, "backup", full)
	s.do(request("second"), executed(201, ""))
	s.idem(exitDone, "backup", later, "--after", full)

	_, text := s.idem(exitUsage, "restore", later, "--namespace", "copy")
	require.Contains(t, text, "the one that it follows is missing")
	s.idem(exitDone, "restore", later, full, "--namespace", "copy")
	require.ElementsMatch(t, []string{"first", "second"}, keysOf(s.records("keys", "list", "--namespace", "copy")))
}

func TestCheckExitsWith1OnDamage(t *testing.T) {
	s := newShop(t)
	key := store.Prefix(store.DefaultNamespace) + "unsettled/" + s.doubt("k").ID.String()
	out, _ := s.idem(exitDone, "check")
	require.Contains(t, out, "0 damaged")

	etcd := s.env.Client()
	resp, err := etcd.Get(t.Context(), key)
	require.NoError(t, err)
	resp.Kvs[0].Value[10] ^= 1
	_, err = etcd.Put(t.Context(), key, string(resp.Kvs[0].Value))
	require.NoError(t, err)
	out, _ = s.idem(exitFailed, "check", "--dry-run")
	require.Contains(t, out, "settle it with `idem keys resolve`")
}

func TestCheckShowsProgress(t *testing.T) {
	s := newShop(t)
	s.doubt("k")
	var progress stream
	stages := 0
	// The check is held at its first stage, until that and then a share of it have been shown.
	slow := func(ctx context.Context, o store.CheckOptions) (store.CheckReport, error) {
		tell := o.Progress
		o.Progress = func(what string, _ float64) {
			if stages++; stages == 1 {
				tell(what, 0)
				progress.await(t, "checking "+what+"\n")
				tell(what, 0.42)
				progress.await(t, "checking "+what+": 42%\n")
			}
		}
		return s.runner.Store().Check(ctx, o)
	}
	found, err := (&app{err: &progress}).checkAloud(t.Context(), slow, store.CheckOptions{})
	require.NoError(t, err)
	require.Positive(t, found.Checked)
	require.Positive(t, stages)
}

func TestStatusNamesATenantPastItsShare(t *testing.T) {
	s := newShop(t, storetest.WithRunnerConfig(func(c *store.RunnerConfig) { c.MaxOpenPerTenant = 1 }))
	req := request("k")
	req.Tenant, req.MaxExecution = "hog", time.Hour
	_, err := s.runner.Claim(t.Context(), req, "token", time.Hour)
	require.NoError(t, err)
	var out string
	testenv.Await(t, func() bool {
		out, _ = s.idem(exitDone, "status")
		return strings.Contains(out, "PAST ITS SHARE")
	})
	require.Regexp(t, `(?m)^hog +.*open attempts or claims`, out)
}
