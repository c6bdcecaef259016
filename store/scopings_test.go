package store_test

import (
	"encoding/json"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/idem/idem/store"
	"github.com/idem/idem/store/record"
)

// under is a request as a front end makes it. Each scoping is named for the endpoint that it
// gives, and the first is the front end's own.
func under(key string, scopings ...string) store.Request {
	req, scoped := request(key), &record.Scoped{}
	for _, name := range scopings {
		scoped.Under = append(scoped.Under, record.Scoping{Name: name, Rule: "api-key", Definition: json.RawMessage("{}")})
		scoped.Scopes = append(scoped.Scopes, record.Scope{Tenant: req.Tenant, Endpoint: name, Key: key, Rule: "api-key"})
	}
	scoped.Own, req.Endpoint, req.Scoped = &scoped.Under[0], scopings[0], scoped
	return req
}

func withCredential(credential string, req store.Request) store.Request {
	req.Tenant = credential
	for i := range req.Scoped.Scopes {
		req.Scoped.Scopes[i].Tenant, req.Scoped.Scopes[i].Twins = credential, true
	}
	return req
}

func (n *node) send(req store.Request) (store.Result, error) {
	return n.Do(n.rig.Context(), req, n.rig.charge)
}

func TestAClaimMeetsItsOtherIDsAndItsTwins(t *testing.T) {
	t.Parallel()
	for _, tier := range []string{"etcd", "archive"} {
		t.Run(tier, func(t *testing.T) {
			t.Parallel()
			g := newRig(t)
			g.archive.frozen.Store(tier == "etcd")
			n := g.start(shortWindow)
			n.give(under("moved", "old"), executed("first"))
			n.give(withCredential("old", under("rotated", "old")), executed("first"))
			if tier == "archive" {
				g.awaitEvicted()
			}
			t.Run("twin", func(t *testing.T) {
				res, err := n.send(withCredential("new", under("rotated", "old")))
				require.ErrorIs(t, err, store.ErrCredentialChanged)
				assert.Equal(t, store.Result{ID: store.NewID("new", "old", "rotated")}, res)
			})
			t.Run("id", func(t *testing.T) {
				res, err := n.send(under("moved", "new", "old"))
				require.NoError(t, err)
				assert.Equal(t, "first", string(res.Response.Body))
			})
		})
	}
}

func TestAScopingIsStoredBeforeItsFirstClaim(t *testing.T) {
	t.Parallel()
	n := newRig(t).start()
	n.begin(under("k", "new"))
	status, err := n.Store().Status(t.Context())
	require.NoError(t, err)
	require.Len(t, status.Scopings, 1)
	assert.Equal(t, "new", status.Scopings[0].Name)
}

func TestAClaimFailsIfTheStoreHasGainedAScoping(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	old, changed := g.start(), g.start()
	old.give(under("earlier", "old"), executed("first"))
	evaluated := under("k", "old")
	changed.give(under("k", "new", "old"), executed("first"))
	_, err := old.send(evaluated)
	require.ErrorIs(t, err, record.ErrScopingsChanged)
	assert.Zero(t, g.ran("k"))
}

// The new scoping gives the same id and another fingerprint, so only it can tell that the
// retry is the same request.
func TestARecordIsNotJudgedWithoutTheScopingThatMadeIt(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	changed, behind := g.start(), g.start()
	behind.give(under("earlier", "charge"), executed("first"))
	readsMeta := func(txn *pb.TxnRequest) bool {
		return hasOp(txn, func(op *pb.RequestOp) bool { return string(op.GetRequestRange().GetKey()) == prefix+"meta" })
	}
	behind.onTxn(readsMeta, func(*pb.TxnRequest, func() error) error { return errLost })

	first := under("k", "charge", "charge")
	first.Scoped.Own.Name, first.Fingerprint = "ignores a field", store.Fingerprint{1}
	changed.give(first, executed("first"))
	g.awaitCopied("k")
	_, err := behind.send(under("k", "charge"))
	require.True(t, errors.Is(err, store.ErrUnavailable) || errors.Is(err, record.ErrScopingsChanged), "got %v", err)
	behind.hook.Store(nil)
	_, err = behind.send(under("k", "charge"))
	require.ErrorIs(t, err, record.ErrScopingsChanged)

	require.NoError(t, behind.Store().DropScoping(t.Context(), "ignores a field"))
	g.await("a claim under the settings after the drop", func() bool {
		_, err := behind.send(under("later", "charge"))
		return err == nil
	})
	behind.onTxn(readsMeta, func(*pb.TxnRequest, func() error) error { return errLost })
	retry := under("k", "charge")
	retry.Fingerprint = first.Fingerprint
	assert.True(t, behind.give(retry, executed("second")).Replayed, "a dropped scoping's record replays with no call to etcd")
}

func TestAClaimDuringADropKeepsItsScoping(t *testing.T) {
	t.Parallel()
	g := newRig(t)
	busy, tool := g.start(), g.start()
	busy.give(under("earlier", "old"), executed("first"))

	// The first write marks the scoping. The second removes it, after a search that found nothing open.
	var writes atomic.Int64
	searched, claimed, dropped := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	tool.onTxn(puts("meta"), func(_ *pb.TxnRequest, send func() error) error {
		if writes.Add(1) == 2 {
			close(searched)
			select {
			case <-claimed:
			case <-t.Context().Done():
			}
		}
		return send()
	})
	go func() { dropped <- tool.Store().DropScoping(t.Context(), "old") }()
	receive(t, searched)
	busy.begin(under("k", "old"))
	close(claimed)
	require.Error(t, receive(t, dropped))
	status, err := tool.Store().Status(t.Context())
	require.NoError(t, err)
	assert.Len(t, status.Scopings, 1)
}
