package hot

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/record"
)

// oneValue is an etcd in which every read finds one key, until it has been read too often.
type oneValue struct {
	pb.KVClient
	kv    *mvccpb.KeyValue
	reads int
}

func (e *oneValue) tier() *Tier {
	return New(&clientv3.Client{KV: clientv3.NewKVFromKVClient(e, nil)}, "n", codec.Responses{}, 0)
}

var errTooManyReads = errors.New("too many reads")

func (e *oneValue) Range(context.Context, *pb.RangeRequest, ...grpc.CallOption) (*pb.RangeResponse, error) {
	if e.reads++; e.reads > 1<<(4*maxSliceDigits) {
		return nil, errTooManyReads
	}
	if e.kv == nil {
		return &pb.RangeResponse{}, nil
	}
	return &pb.RangeResponse{Kvs: []*mvccpb.KeyValue{e.kv}}, nil
}

// Txn finds no settings, so that the other keys can be read without them.
func (e *oneValue) Txn(_ context.Context, txn *pb.TxnRequest, _ ...grpc.CallOption) (*pb.TxnResponse, error) {
	resp := &pb.TxnResponse{Header: &pb.ResponseHeader{}, Succeeded: true}
	for _, op := range txn.Success {
		got := &pb.RangeResponse{}
		if !bytes.HasSuffix(op.GetRequestRange().GetKey(), []byte("/meta")) {
			got.Kvs = []*mvccpb.KeyValue{e.kv}
		}
		resp.Responses = append(resp.Responses, &pb.ResponseOp{Response: &pb.ResponseOp_ResponseRange{ResponseRange: got}})
	}
	return resp, nil
}

// The census, the usage and the clocks can be worked out again, so no value of theirs is an error.
func FuzzFigures(f *testing.F) {
	f.Add([]byte(`{"at":"2027-01-01T00:00:00Z","all":{"count":3,"oldest":["` + record.ID{1}.String() + `"]},"by_cause":[{"name":"lost","count":3}]}`))
	f.Add([]byte(`[{"tenant":"YQ==","letters":2,"letter_bytes":900,"limit":1},{"tenant":"YQ==","response_bytes":5}]`))
	f.Add([]byte(`{"current":"2027-01-01T00:00:00Z","previous":"2026-12-01T00:00:00+01:00","age":5,"written_at":"2027-01-01T00:00:00Z"}`))
	f.Fuzz(func(t *testing.T, value []byte) {
		tier := (&oneValue{kv: &mvccpb.KeyValue{Value: value, ModRevision: 7}}).tier()
		census, err := tier.Figures.Census(t.Context())
		require.NoError(t, err)
		require.True(t, census == nil || json.Valid(value))

		sums, err := tier.Figures.Usage(t.Context(), 0)
		require.NoError(t, err)
		for tenant, usage := range sums {
			require.Equal(t, tenant, string(usage.Tenant))
		}

		clocks, _, err := tier.Marks.ReadClocks(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, 7, clocks.Version, "or they could never be replaced")
		now := time.Unix(1.8e9, 0)
		require.False(t, clocks.After(time.Second, time.Hour, now).Slowest().After(now), "nothing expires early by them")
	})
}

func TestAWildCensusMakesNoEndlessScan(t *testing.T) {
	for _, err := range (&oneValue{}).tier().Scans.LettersFrom(t.Context(), record.ID{0xff}, math.MaxInt) {
		require.NoError(t, err)
	}
}

// An event or a record is only ever taken for that of the id which its key spells.
func FuzzKeys(f *testing.F) {
	l, id := newLayout("n"), record.NewID("t", "e", "k")
	event := codec.EncodeEvent(&record.Event{Type: record.EventVerdict, Record: record.Record{ID: id, State: record.InDoubt}})
	f.Add("0000000000000000005/" + id.String() + "/verdict")
	f.Add("log/" + id.String() + "/0000000000000000007/doubt")
	f.Add("done/00")
	f.Fuzz(func(t *testing.T, name string) {
		if got, err := l.idOf([]byte(l.root + name)); err != nil {
			require.ErrorIs(t, err, record.ErrDamaged)
		} else {
			require.Contains(t, strings.ToLower(name), "/"+got.String())
		}
		tier := (&oneValue{kv: &mvccpb.KeyValue{Key: []byte(l.events + name), Value: event}}).tier()
		for pending, err := range tier.Events.After(t.Context(), "") {
			require.NoError(t, err)
			require.Equal(t, pending.Record.ID == id, pending.Err == nil)
		}
	})
}
