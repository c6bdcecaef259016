package embedded

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/server/v3/storage/datadir"

	"github.com/idem/idem/store/record"
)

func TestADamagedLogIsNamed(t *testing.T) {
	t.Parallel()
	sound := t.TempDir()
	m := mustStart(t, Config{Dir: sound})
	for i := range 50 {
		put(t, m.Client(), "k", fmt.Sprint("value-", i))
	}
	require.NoError(t, m.Close())

	// damaged returns a copy of the directory, with its log changed.
	damaged := func(t *testing.T, change func(log []byte, middle int) []byte) Config {
		cfg := Config{Dir: t.TempDir(), Logger: quiet}
		require.NoError(t, os.CopyFS(cfg.Dir, os.DirFS(sound)))
		files, err := filepath.Glob(filepath.Join(datadir.ToWALDir(filepath.Join(cfg.Dir, etcdDir)), "*.wal"))
		require.NoError(t, err)
		require.Len(t, files, 1)
		log, err := os.ReadFile(files[0])
		require.NoError(t, err)
		require.NoError(t, os.Remove(files[0]))
		if log = change(log, bytes.Index(log, []byte("value-25"))); log != nil {
			require.NoError(t, os.WriteFile(files[0], log, 0o600))
		}
		return cfg
	}
	for name, change := range map[string]func([]byte, int) []byte{
		"cut":     func(log []byte, middle int) []byte { return log[:middle] },
		"zeroed":  func(log []byte, middle int) []byte { clear(log[middle:]); return log },
		"flipped": func(log []byte, middle int) []byte { log[middle] ^= 1; return log },
		"emptied": func(log []byte, _ int) []byte { return log[:0] },
		"deleted": func([]byte, int) []byte { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			cfg := damaged(t, change)
			_, err := Start(t.Context(), cfg)
			require.ErrorIs(t, err, ErrDamagedFiles)
			assert.ErrorIs(t, err, record.ReplaceEtcdData)
			if name == "cut" {
				_, err = Attach(t.Context(), cfg.Dir, quiet)
				require.ErrorIs(t, err, ErrDamagedFiles)
				require.NoError(t, os.Rename(filepath.Join(cfg.Dir, etcdDir), filepath.Join(t.TempDir(), "kept")))
				mustStart(t, cfg)
			}
		})
	}
	t.Run("a torn last write is no damage", func(t *testing.T) {
		cfg := damaged(t, func(log []byte, _ int) []byte {
			// A record is its length in 8 bytes, and then its data, padded to a multiple of 8.
			end := (len(bytes.TrimRight(log, "\x00")) + 7) / 8 * 8
			copy(log[end:], "\x00\x10\x00\x00\x00\x00\x00\x00torn")
			return log
		})
		assert.Equal(t, "value-49", get(t, mustStart(t, cfg).Client(), "k"))
	})
}

// fuzzFile damages one of a stopped member's files. The check must then pass or name the damage,
// since a crash would leave the operator with no word of what to do.
func fuzzFile(f *testing.F, pattern string) {
	cfg := Config{Dir: f.TempDir(), Logger: quiet}
	m, err := Start(f.Context(), cfg)
	require.NoError(f, err)
	for i := range 20 {
		_, err := m.Client().Put(f.Context(), "k", fmt.Sprint("value-", i))
		require.NoError(f, err)
	}
	require.NoError(f, m.Close())
	files, err := filepath.Glob(filepath.Join(cfg.Dir, etcdDir, "member", pattern))
	require.NoError(f, err)
	require.Len(f, files, 1)
	sound, err := os.ReadFile(files[0])
	require.NoError(f, err)
	const page = 4096
	sound = sound[:min(len(sound), (len(bytes.TrimRight(sound, "\x00"))/page+1)*page)] // The rest is only set aside.

	f.Add(uint16(0), []byte{}, uint16(0))
	f.Add(uint16(9), []byte{3}, uint16(0))
	f.Add(uint16(2*page+8), []byte{0xff, 0xff}, uint16(0))
	f.Add(uint16(0), []byte{}, uint16(len(sound)/2))
	f.Fuzz(func(t *testing.T, at uint16, bits []byte, cut uint16) {
		file := bytes.Clone(sound)
		for i, b := range bits {
			file[(int(at)+i)%len(file)] ^= b
		}
		file = file[:len(file)-int(cut)%len(file)]
		require.NoError(t, os.WriteFile(files[0], file, 0o600))
		if err := checkLog(cfg); bytes.Equal(file, sound) {
			require.NoError(t, err)
		} else if err != nil {
			require.ErrorIs(t, err, ErrDamagedFiles)
		}
	})
}

func FuzzLog(f *testing.F)      { fuzzFile(f, "wal/*.wal") }
func FuzzDatabase(f *testing.F) { fuzzFile(f, "snap/db") }
