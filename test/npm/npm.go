// Package npm installs the TypeScript package for tests, as its users do.
package npm

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

// Debian installs modules in the first of these, and sdk/typescript/tools/unpack-debian.sh in the second.
const (
	installed = "/usr/share/nodejs"
	unpacked  = "/usr/local/share/nodejs"
)

// Install packs the package whose sources are in source, and returns a new directory in which it is
// installed. Each of Debian's modules that is named can be imported there too.
func Install(t *testing.T, source string, modules ...string) string {
	testenv.Need(t, "tsc", "node-typescript")
	build, dir := t.TempDir(), t.TempDir()
	Copy(t, source, build, "package.json", "tsconfig.json", "README.md", "src")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "package.json"), []byte("{}"), 0o600))
	Run(t, Command(t, build, "npm", "pack"))
	tarballs, _ := filepath.Glob(filepath.Join(build, "*.tgz"))
	Run(t, Command(t, dir, "npm", append([]string{"install"}, tarballs...)...))
	for _, name := range modules {
		link := filepath.Join(dir, "node_modules", name)
		require.NoError(t, os.MkdirAll(filepath.Dir(link), 0o700))
		require.NoError(t, os.Symlink(find(t, name), link))
	}
	return dir
}

func find(t *testing.T, module string) string {
	for _, dir := range []string{installed, unpacked} {
		if _, err := os.Stat(filepath.Join(dir, module)); err == nil {
			return filepath.Join(dir, module)
		}
	}
	testenv.Missing(t, "the Node module "+module+" is not installed: see the step \"install\" of .ci/run")
	return ""
}

// Copy copies the named files and directories of one directory to another.
func Copy(t *testing.T, from, to string, names ...string) {
	require.NoError(t, os.MkdirAll(to, 0o700))
	for _, name := range names {
		Run(t, proc.Command{Path: "cp", Args: []string{"-R", filepath.Join(from, name), to}, Dir: "."})
	}
}

// Command returns the command for node, npm or tsc. It reaches no registry.
func Command(t *testing.T, dir, program string, args ...string) proc.Command {
	return proc.Command{Path: testenv.Need(t, program, "nodejs"), Args: args, Dir: dir, Env: []string{
		"NODE_PATH=" + installed + ":" + unpacked, "npm_config_cache=" + filepath.Join(dir, ".npm"),
		"npm_config_offline=true", "npm_config_audit=false", "npm_config_loglevel=warn", "npm_config_update_notifier=false",
	}}
}

// Run ends the test unless a command succeeds, and returns its output.
func Run(t *testing.T, command proc.Command) string {
	t.Helper()
	result := command.Run(t)
	require.Zero(t, result.Code, "%s%s", result.Stdout, result.Stderr)
	return result.Stdout
}
