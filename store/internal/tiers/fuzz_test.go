package tiers

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

func FuzzPageMark(f *testing.F) {
	f.Add("")
	f.Add(pageMark{-5, record.ID{1}, record.ID{2}}.String())
	f.Add("1.00.ff")
	f.Fuzz(func(t *testing.T, text string) {
		mark, err := parsePageMark(text)
		if err != nil {
			require.ErrorIs(t, err, record.ErrInvalid)
			return
		}
		again, err := parsePageMark(mark.String())
		require.NoError(t, err)
		require.Equal(t, mark, again)
	})
}

// sampleRow returns a finished record's row, as the archive has it.
func sampleRow(t testing.TB) cold.Row {
	at := time.Unix(1e9, 0).UTC()
	r := &state.Record{Stored: []byte{state.ResponseDiscarded}, Record: record.Record{
		ID: record.NewID("t", "e", "k"), Tenant: "t", Endpoint: "e", Key: "k", Labels: record.Labels{"order": "1"},
		State: record.Completed, Status: 201, Fence: 7, StartedAt: at, FinishedAt: at,
	}}
	row, ok := cold.Row{ID: r.ID}.Mended(codec.EncodeRecord(r))
	require.True(t, ok)
	return row
}

// Whatever has become of a row, its repair is the row as it was, and a backup can hold it.
func FuzzDamagedRow(f *testing.F) {
	sound := sampleRow(f)
	f.Add(sound.Value, uint8(0), int64(0), int64(0), int32(0))
	f.Add([]byte{}, uint8(1), int64(0), int64(0), int32(0))
	f.Add(sound.Value[:9], uint8(77), int64(3), int64(-1<<62), int32(1))
	f.Fuzz(func(t *testing.T, value []byte, stateBits uint8, fenceBits, timeBits int64, sumBits int32) {
		row := sound
		row.State, row.Fence, row.Sum = row.State^record.State(stateBits), row.Fence^fenceBits, row.Sum^codec.Sum(sumBits)
		if row.FinishedAt, row.Value = time.UnixMicro(row.FinishedAt.UnixMicro()^timeBits).UTC(), nil; len(value) > 0 {
			row.Value = value
		}
		if row.Sum == 0 || !codec.Summed(value) || !damaged(row.Check()) {
			return // Format 1 has no checksums to go by.
		}
		if mended, ok := row.Mended(nil); ok {
			mended.Value = sound.Value
			require.Equal(t, sound, mended)
		}
		givenUp := row.GivenUp()
		require.NoError(t, givenUp.Check())
		require.Equal(t, sound.ID, givenUp.ID)
		line, err := json.Marshal(row.Portable())
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(line, new(cold.Row)))
	})
}

func sampleBackup(t testing.TB) []byte {
	row := sampleRow(t)
	entry := codec.EncodeEntry(&state.Entry{Kind: record.LogDoubt, Attempt: state.Record{Record: record.Record{ID: row.ID, State: record.InDoubt}}})
	var text bytes.Buffer
	for _, line := range []backupLine{
		{Meta: &backupMeta{newSettings("archive"), backupStart{At: row.FinishedAt, Position: 9, Reach: &bookmark{Seq: 1, ID: row.ID}}}},
		{Key: &hot.Pair{Name: "done/" + row.ID.String(), Value: row.Value}},
		{Row: &row},
		{Log: &cold.LogRow{ID: row.ID, Kind: record.LogDoubt, Value: entry}},
		{End: &record.BackupInfo{Finished: 1}},
	} {
		require.NoError(t, json.NewEncoder(&text).Encode(line))
	}
	return text.Bytes()
}

func zipped(text []byte) []byte {
	var file bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&file, gzip.NoCompression) // The level is valid, and a buffer takes all.
	_, _ = zip.Write(text)
	_ = zip.Close()
	return file.Bytes()
}

// putsOnly is an etcd that notes the keys and values which a restore puts.
type putsOnly struct {
	pb.KVClient
	values map[string][]byte
}

func (kv putsOnly) Txn(_ context.Context, txn *pb.TxnRequest, _ ...grpc.CallOption) (*pb.TxnResponse, error) {
	for _, op := range txn.Success {
		kv.values[string(op.GetRequestPut().Key)] = op.GetRequestPut().Value
	}
	return &pb.TxnResponse{Succeeded: true}, nil
}

// load reads a backup as a restore does, and returns what that puts in etcd.
func load(ctx context.Context, file []byte) (map[string][]byte, error) {
	kv := putsOnly{values: map[string][]byte{}}
	chain, err := openChain([]io.Reader{bytes.NewReader(file)})
	if err != nil {
		return nil, err
	}
	client := &clientv3.Client{KV: clientv3.NewKVFromKVClient(kv, nil)}
	l := &loader{Pair: New(Config{Hot: hot.New(client, "n", codec.Responses{}, 0)})}
	return kv.values, l.load(ctx, chain[0].lines, true)
}

func FuzzBackupLines(f *testing.F) {
	text := sampleBackup(f)
	f.Add(text)
	f.Add(text[:len(text)-20])
	f.Add(bytes.Replace(text, []byte("done/"), []byte("owners/"), 1))
	ofRecords := regexp.MustCompile(`^/idem/n/(open|unsettled|done|log)/`)
	f.Fuzz(func(t *testing.T, text []byte) {
		values, err := load(t.Context(), zipped(text))
		for key := range values {
			require.Regexp(t, ofRecords, key)
		}
		if err != nil {
			require.True(t, errors.Is(err, record.ErrFormat) || errors.Is(err, record.ErrInvalid), err)
			return
		}
		_, err = load(t.Context(), zipped(text[:len(bytes.TrimSpace(text))-1]))
		require.Error(t, err, "it is cut short")
	})
}

func FuzzDamagedBackup(f *testing.F) {
	sound := zipped(sampleBackup(f))
	want, err := load(f.Context(), sound)
	require.NoError(f, err)
	require.Len(f, want, 1)
	f.Add(uint16(4), []byte{1}, uint16(0))
	f.Add(uint16(400), []byte{1, 2}, uint16(0))
	f.Add(uint16(0), []byte{}, uint16(1))
	f.Fuzz(func(t *testing.T, at uint16, bits []byte, cut uint16) {
		file := bytes.Clone(sound)
		for i, b := range bits {
			file[(int(at)+i)%len(file)] ^= b
		}
		got, err := load(t.Context(), file[:len(file)-int(cut)%len(file)])
		if err != nil {
			require.ErrorIs(t, err, record.ErrFormat)
			return
		}
		require.Equal(t, want, got, "only bits that mean nothing may change unnoticed")
		require.Zero(t, int(cut)%len(file))
	})
}
