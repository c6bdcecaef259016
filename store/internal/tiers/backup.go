package tiers

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"slices"
	"time"

	"github.com/idem/idem/store/internal/codec"
	"github.com/idem/idem/store/internal/cold"
	"github.com/idem/idem/store/internal/hot"
	"github.com/idem/idem/store/internal/state"
	"github.com/idem/idem/store/record"
)

// backupLine is one line of a backup, which is JSON Lines in gzip. Exactly one
// field is set. The first line has Meta and the last has End.
type backupLine struct {
	Meta *backupMeta        `json:"meta,omitempty"`
	Key  *hot.Pair          `json:"key,omitempty"`
	Row  *cold.Row          `json:"row,omitempty"`
	Log  *cold.LogRow       `json:"log,omitempty"`
	End  *record.BackupInfo `json:"end,omitempty"`
}

// backupMeta is written as one JSON object: the settings as they are stored, and its own
// members beside them.
type backupMeta struct {
	settings *state.Settings
	backupStart
}

// backupStart is when a backup began.
type backupStart struct {
	At       time.Time      `json:"at"`
	Position state.Position `json:"revision"`
	// Reach is this backup's bookmark. After is that of the backup that an incremental one follows.
	Reach *bookmark `json:"reach,omitempty"`
	After *bookmark `json:"after,omitempty"`
}

func (m backupMeta) MarshalJSON() ([]byte, error) {
	start, err := json.Marshal(m.backupStart)
	settings := codec.EncodeSettings(m.settings)
	return slices.Concat(settings[:len(settings)-1], []byte(","), start[1:]), err
}

func (m *backupMeta) UnmarshalJSON(line []byte) error {
	var members map[string]json.RawMessage
	if err := errors.Join(json.Unmarshal(line, &m.backupStart), json.Unmarshal(line, &members)); err != nil {
		return err
	}
	for _, own := range []string{"at", "revision", "reach", "after"} {
		delete(members, own)
	}
	settings, err := json.Marshal(members)
	if err == nil {
		m.settings, err = codec.DecodeSettings(settings)
	}
	return err
}

// Backup is store.Store.Backup, or with an earlier backup, BackupAfter.
func (r Reader) Backup(ctx context.Context, w io.Writer, earlier io.Reader) (record.BackupInfo, error) {
	b := &backup{Pair: r.Pair, info: record.BackupInfo{At: r.Now()}, hot: map[record.ID]bool{}, entries: map[string]bool{}}
	err := b.write(ctx, w, earlier)
	return b.info, err
}

// backup is one that is being written.
type backup struct {
	*Pair
	info record.BackupInfo
	// hot and entries have what came from etcd, so that the archive's copies are not counted too.
	hot     map[record.ID]bool
	entries map[string]bool
}

func (b *backup) write(ctx context.Context, w io.Writer, earlier io.Reader) error {
	marks, through, stopped, err := b.look(ctx)
	if err != nil {
		return err
	}
	reach, err := b.bookmark(ctx, through)
	if err != nil {
		return state.Unavailable(err)
	}
	meta := &backupMeta{marks.Settings, backupStart{At: b.info.At, Position: marks.Now, Reach: &reach}}
	if earlier != nil {
		if err := b.follow(ctx, meta, earlier); err != nil {
			return err
		}
	}
	zip, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // The level is valid.
	out := json.NewEncoder(zip)
	if err := out.Encode(backupLine{Meta: meta}); err != nil {
		return err
	}
	dump := b.Hot.Dump
	for line, err := range concat(
		lines(dump.Open(ctx), b.open), lines(dump.Finished(ctx), b.finished), lines(dump.Entries(ctx), b.entry), b.archive(ctx, meta.After),
	) {
		if err != nil {
			return state.Unavailable(err)
		}
		if err := out.Encode(line); err != nil {
			return err
		}
	}
	end, _, stillStopped, err := b.look(ctx)
	if err != nil {
		return err
	}
	b.info.Stopped = stopped && stillStopped && end.Settings.Version == marks.Settings.Version
	if err := out.Encode(backupLine{End: &b.info}); err != nil {
		return err
	}
	return zip.Close()
}

// look is Audit, and also reports whether no runner has a lease.
func (b *backup) look(ctx context.Context) (marks state.Marks, through state.Position, stopped bool, err error) {
	st := record.Status{Leaders: map[string]record.OwnerInfo{}}
	if marks, through, err = b.Audit(ctx); err == nil {
		err = b.Hot.Processes.Describe(ctx, &st)
	}
	return marks, through, len(st.Owners) == 0, state.Unavailable(err)
}

// archive reads the archive's end only once etcd has been read, since records move meanwhile.
func (b *backup) archive(ctx context.Context, after *bookmark) iter.Seq2[backupLine, error] {
	return func(yield func(backupLine, error) bool) {
		if !b.Cold.Keeps() {
			return
		}
		archive := b.Cold.Rows()
		end, err := archive.End(ctx)
		if err != nil {
			yield(backupLine{}, err)
			return
		}
		rows, logs := archive.Scan(ctx, 1, end), archive.Logs(ctx, nil)
		if after != nil {
			rows, logs = archive.Scan(ctx, after.Seq+1, end), archive.LogsAfter(ctx, int64(after.Through))
		}
		concat(lines(rows, b.row), lines(logs, b.log))(yield)
	}
}

// lines makes a line of each value, and leaves out those for which it gets an empty one.
func lines[T any](values iter.Seq2[T, error], lineOf func(*T) backupLine) iter.Seq2[backupLine, error] {
	return func(yield func(backupLine, error) bool) {
		for value, err := range values {
			if err != nil {
				yield(backupLine{}, err)
				return
			}
			if line := lineOf(&value); line != (backupLine{}) && !yield(line, nil) {
				return
			}
		}
	}
}

// sound counts a value if it is damaged.
func (b *backup) sound(check error) bool {
	if damaged(check) {
		b.info.Damaged++
	}
	return !damaged(check)
}

func (b *backup) open(p *hot.Pair) backupLine {
	v, _ := b.Hot.Dump.Parse(*p, "")
	b.sound(v.Check())
	b.info.Open++
	return backupLine{Key: p}
}

func (b *backup) finished(p *hot.Pair) backupLine {
	v, _ := b.Hot.Dump.Parse(*p, "")
	b.sound(v.Check())
	b.hot[v.ID] = true
	b.info.Hot++
	b.info.Finished++
	return backupLine{Key: p}
}

func (b *backup) entry(p *hot.Pair) backupLine {
	v, isDoubt := b.Hot.Dump.Parse(*p, record.LogDoubt)
	if b.sound(v.Check()); !isDoubt {
		b.entries[p.Name] = true
		b.info.Logs++
	}
	return backupLine{Key: p}
}

func (b *backup) row(n *cold.Numbered) backupLine {
	row := n.Row
	if !b.sound(row.Check()) {
		if row.ID == (record.ID{}) {
			return backupLine{} // Nothing of it could be read.
		}
		row = row.Portable()
	}
	if b.info.Archived++; !b.hot[row.ID] {
		b.info.Finished++
	}
	return backupLine{Row: &row}
}

func (b *backup) log(row *cold.LogRow) backupLine {
	if !b.sound(row.Check()) {
		*row, _ = row.Mended(nil)
		row.At = codec.Plausible(row.At)
	}
	if row.Kind != record.LogDoubt && !b.entries[b.Hot.Dump.EntryName(row.ID, row.Fence, row.Kind)] {
		b.info.Logs++
	}
	return backupLine{Log: row}
}
