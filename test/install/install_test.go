//go:build unix

package install

import (
	"crypto/sha256"
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

const (
	installVar = "IDEM_TEST_INSTALL"
	module     = "github.com/idem/idem"
)

func needInstall(t *testing.T) {
	if os.Getenv(installVar) != "1" {
		t.Skipf("set %s=1: it builds idem several more times", installVar)
	}
}

// tryBinary runs an installed idem in an empty directory, with nothing on its PATH.
func tryBinary(t *testing.T, path, version string) {
	idem := func(args ...string) string {
		result := proc.Command{Path: path, Args: args, Env: []string{"PATH="}}.Run(t)
		require.Zero(t, result.Code, result.Stderr)
		return result.Stdout
	}
	require.Contains(t, idem("version"), "idem "+version+" ")
	require.Contains(t, idem("demo", "--once", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"), storyEnd)
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		require.Contains(t, idem("completion", shell), "__complete")
	}
}

func TestGoModHasNoReplace(t *testing.T) {
	// go install refuses a module that has either, and importers ignore them.
	require.NotRegexp(t, `(?m)^\s*(replace|exclude)\b`, read(t, root, "go.mod"))
}

func TestReleaseArchive(t *testing.T) {
	needInstall(t)
	const version = "1.2.3-test"
	dist, unpacked := t.TempDir(), t.TempDir()
	run(t, root, []string{"DIST=" + dist}, ".ci/release", "v"+version, runtime.GOOS+"/"+runtime.GOARCH)

	name := fmt.Sprintf("idem_%s_%s_%s", version, runtime.GOOS, runtime.GOARCH)
	archive, err := os.ReadFile(filepath.Join(dist, name+".tar.gz"))
	require.NoError(t, err)
	require.Equal(t, fmt.Sprintf("%x  %s.tar.gz\n", sha256.Sum256(archive), name), read(t, dist, "idem_"+version+"_checksums.txt"))
	run(t, unpacked, nil, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"))
	for _, file := range []string{"README.md", "CHANGELOG.md", "docs/install.md"} {
		require.FileExists(t, filepath.Join(unpacked, name, file))
	}

	binary := filepath.Join(unpacked, name, "idem")
	build, err := buildinfo.ReadFile(binary)
	require.NoError(t, err)
	require.Contains(t, build.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"})
	if runtime.GOOS == "linux" {
		file, err := elf.Open(binary)
		require.NoError(t, err)
		defer file.Close()
		require.Nil(t, file.Section(".interp"), "it needs a dynamic linker")
		require.Nil(t, file.Section(".dynamic"))
	}
	tryBinary(t, binary, "v"+version)
}

func TestPublishedModule(t *testing.T) {
	needInstall(t)
	version, env := publish(t)

	t.Run("go install", func(t *testing.T) {
		bin := t.TempDir()
		run(t, bin, append(env, "GOBIN="+bin), "go", "install", module+"/cmd/idem@"+version)
		tryBinary(t, filepath.Join(bin, "idem"), version)
	})
	t.Run("imported", func(t *testing.T) {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/shop")))
		run(t, dir, env, "go", "mod", "init", "shop.example/shop")
		run(t, dir, env, "go", "get", module+"/server@"+version, module+"/store/storetest@"+version)
		require.Contains(t, run(t, dir, env, "go", "test", "-v", "."), "--- PASS: TestRetryChargesOnce")
		require.NotContains(t, read(t, dir, "go.mod"), "replace")
	})
}

// publish tags a copy of the working tree in a local repository, and returns the
// environment in which go finds the module there. Nothing comes from the network:
// the dependencies are served from the module cache, where go.sum vouched for them.
func publish(t *testing.T) (version string, env []string) {
	testenv.Need(t, "git", "git")
	repo := t.TempDir()
	version = fmt.Sprint("v0.0.0-test", time.Now().UnixNano()) // go remembers a version's content
	env = []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file"}
	run(t, repo, env, "git", "init", "--bare")
	git := []string{"git", "--git-dir", repo, "--work-tree", ".", "-c", "user.name=test", "-c", "user.email=test@example.com"}
	for _, args := range [][]string{{"add", "."}, {"commit", "-m", "Publish"}, {"tag", version}} {
		run(t, root, env, slices.Concat(git, args)...)
	}

	run(t, root, []string{"GOWORK=off"}, "go", "mod", "download")
	cache := run(t, root, nil, "go", "env", "GOMODCACHE")
	before := cached(t, cache)
	t.Cleanup(func() {
		for _, path := range cached(t, cache) {
			if !slices.Contains(before, path) {
				require.NoError(t, os.RemoveAll(path))
			}
		}
		// go made these for the module's owner. They go only if they are empty.
		_ = os.Remove(filepath.Dir(filepath.Join(cache, module)))
		_ = os.Remove(filepath.Dir(filepath.Join(cache, "cache", "download", module)))
	})
	return version, slices.Clip(append(env,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repo+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"GOPRIVATE="+module, "GONOPROXY="+module, "GOPROXY=file://"+filepath.Join(cache, "cache", "download"), "GOSUMDB=off",
		"GOWORK=off", goFlags(t, "-modcacherw")))
}

// cached lists what the module cache holds of idem, its git clone included.
func cached(t *testing.T, cache string) []string {
	downloads := filepath.Join(cache, "cache", "download", module)
	paths := slices.Concat(glob(t, cache, module+"@*"), glob(t, downloads), glob(t, downloads, "@v", "*"))
	for _, info := range glob(t, cache, "cache", "vcs", "*.info") {
		if strings.HasSuffix(strings.TrimSpace(read(t, info)), "https://"+module) {
			paths = append(paths, glob(t, strings.TrimSuffix(info, ".info")+"*")...)
		}
	}
	return paths
}
