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
	delete(members, "at")
	delete(members, "revision")
	settings, err := json.Marshal(members)
	if err == nil {
		m.settings, err = codec.DecodeSettings(settings)
	}
	return err
}

// Backup is store.Store.Backup.
func (r Reader) Backup(ctx context.Context, w io.Writer) (record.BackupInfo, error) {
	info := record.BackupInfo{At: r.Now()}
	marks, _, err := r.Audit(ctx)
	if err != nil {
		return info, state.Unavailable(err)
	}
	zip, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // The level is valid.
	out := json.NewEncoder(zip)
	if err := out.Encode(backupLine{Meta: &backupMeta{marks.Settings, backupStart{info.At, marks.Now}}}); err != nil {
		return info, err
	}
	key := func(p *hot.Pair) backupLine { return backupLine{Key: p} }
	archive := r.Cold.Rows()
	for line, err := range concat(
		lines(r.Hot.Dump.Open(ctx), &info.Open, key),
		lines(r.Hot.Dump.Finished(ctx), &info.Hot, key),
		lines(r.Hot.Dump.Entries(ctx), &info.Logs, key),
		lines(archive.Rows(ctx, cold.RowQuery{OldestFirst: true}), &info.Archived, func(row *cold.Row) backupLine { return backupLine{Row: row} }),
		lines(archive.Logs(ctx, nil), &info.Logs, func(row *cold.LogRow) backupLine { return backupLine{Log: row} }),
	) {
		if err != nil {
			return info, state.Unavailable(err)
		}
		if err := out.Encode(line); err != nil {
			return info, err
		}
	}
	if _, _, err := r.Audit(ctx); err != nil {
		return info, state.Unavailable(err)
	}
	if err := out.Encode(backupLine{End: &info}); err != nil {
		return info, err
	}
	return info, zip.Close()
}

// lines makes a line of each value, and counts them.
func lines[T any](values iter.Seq2[T, error], count *int, line func(*T) backupLine) iter.Seq2[backupLine, error] {
	return func(yield func(backupLine, error) bool) {
		for value, err := range values {
			if *count++; !yield(line(&value), err) {
				return
			}
		}
	}
}
