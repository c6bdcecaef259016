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
