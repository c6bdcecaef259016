package compose

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
)

const postgresUID = 999 // as in the official image

// image is a root file system, made of this machine's files at their own paths.
type image struct {
	t    *testing.T
	file *os.File
	tar  *tar.Writer
	has  map[string]bool
}

// newImage starts with a shell and the given programs.
func newImage(t *testing.T, programs ...string) *image {
	file, err := os.Create(filepath.Join(t.TempDir(), "root.tar"))
	require.NoError(t, err)
	i := &image{t: t, file: file, tar: tar.NewWriter(file), has: map[string]bool{"/": true}}
	i.dir("/tmp", 0o1777, 0)
	i.addPrograms("/bin/sh")
	for _, program := range programs {
		i.addPrograms(testenv.Need(t, program, "coreutils"))
	}
	return i
}

func (i *image) put(header tar.Header, content []byte) {
	if i.has[header.Name] {
		return
	}
	i.has[header.Name] = true
	i.dir(path.Dir(header.Name), 0o755, 0)
	header.Name, header.Size = header.Name[1:], int64(len(content))
	require.NoError(i.t, i.tar.WriteHeader(&header))
	_, err := i.tar.Write(content)
	require.NoError(i.t, err)
}

func (i *image) dir(name string, mode int64, owner int) {
	i.put(tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode, Uid: owner, Gid: owner}, nil)
}

func (i *image) write(name string, content []byte) {
	i.put(tar.Header{Name: name, Mode: 0o755}, content)
}

// add copies files and trees. A link to a file becomes that file.
func (i *image) add(roots ...string) {
	for _, root := range roots {
		require.NoError(i.t, filepath.WalkDir(root, func(name string, _ fs.DirEntry, err error) error {
			if info, statErr := os.Stat(name); err != nil || statErr != nil || info.IsDir() {
				return err
			}
			content, err := os.ReadFile(name)
			i.write(name, content)
			return err
		}))
	}
}

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// addPrograms adds the shared libraries too.
func (i *image) addPrograms(programs ...string) {
	i.add(programs...)
	for _, match := range libraryPath.FindAllStringSubmatch(output(i.t, exec.Command("ldd", programs...)), -1) {
		i.add(match[1])
	}
}

func (i *image) load(name, label string, environment ...string) {
	require.NoError(i.t, i.tar.Close())
	require.NoError(i.t, i.file.Close())
	args := []string{"import", "--change", "LABEL " + label}
	for _, variable := range environment {
		args = append(args, "--change", "ENV "+variable)
	}
	output(i.t, exec.Command("docker", append(args, i.file.Name(), name)...))
}

// goSources lists each file that compiling a package reads.
const goSources = `{{if not (and .Module .Module.Main)}}{{$dir := .Dir}}
{{range .GoFiles}}{{$dir}}/{{.}}
{{end}}{{range .SFiles}}{{$dir}}/{{.}}
{{end}}{{range .HFiles}}{{$dir}}/{{.}}
{{end}}{{range .SysoFiles}}{{$dir}}/{{.}}
{{end}}{{range .EmbedFiles}}{{$dir}}/{{.}}
{{end}}{{end}}`

// loadGoImage stands in for golang. It has the real toolchain, and just the
// sources that cmd/idem needs, so the Dockerfile compiles it with no network.
func loadGoImage(t *testing.T, name, label string) {
	goLines := func(args ...string) []string {
		cmd := exec.Command("go", args...)
		cmd.Dir, cmd.Env = repository, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off") // the image has no go.work
		return strings.FieldsFunc(output(t, cmd), func(r rune) bool { return r == '\n' })
	}
	env := goLines("env", "GOROOT", "GOTOOLDIR", "GOMODCACHE")
	root, tools, modules := env[0], env[1], env[2]

	i := newImage(t, "mkdir", "cp")
	i.add("/etc/ssl/certs/ca-certificates.crt", root+"/VERSION", root+"/go.env", root+"/bin/go", root+"/pkg/include",
		root+"/src/go.mod", root+"/src/vendor/modules.txt", root+"/src/runtime/cgo",
		tools+"/compile", tools+"/asm", tools+"/link")
	i.add(goLines("list", "-deps", "-f", goSources, "./cmd/idem")...)
	require.NoError(t, filepath.WalkDir(modules+"/cache/download", func(name string, _ fs.DirEntry, err error) error {
		if kind := path.Ext(name); kind == ".mod" || kind == ".ziphash" {
			i.add(name)
		}
		return err
	}))
	i.load(name, label, "PATH="+root+"/bin:/usr/bin:/bin", "HOME=/tmp", "GOMODCACHE="+modules, "GOPROXY=off", "GOTOOLCHAIN=local")
}

// loadPostgresImage stands in for postgres, with Debian's server.
func loadPostgresImage(t *testing.T, name, label string) {
	servers, err := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	require.NoError(t, err)
	if len(servers) == 0 {
		testenv.Missing(t, "PostgreSQL is not installed (Debian package postgresql)")
	}
	bin := path.Dir(servers[len(servers)-1])
	home := path.Dir(bin)

	i := newImage(t, "od", "tr", "mv", "rm")
	for _, program := range []string{"postgres", "initdb", "pg_basebackup", "pg_isready", "psql"} {
		i.addPrograms(bin + "/" + program)
	}
	i.addPrograms(home+"/lib/plpgsql.so", home+"/lib/dict_snowball.so", home+"/lib/libpqwalreceiver.so")
	i.add("/usr/share/postgresql/"+path.Base(home), "/usr/share/zoneinfo")
	i.write("/etc/passwd", []byte("root:x:0:0::/:/bin/sh\npostgres:x:999:999::/var/lib/postgresql:/bin/sh\n"))
	// This is the layout of postgres:18.0, whose link refuses a volume at the earlier images' path.
	i.dir("/var/lib/postgresql", 0o1777, postgresUID)
	i.put(tar.Header{Typeflag: tar.TypeSymlink, Name: "/var/lib/postgresql/data", Linkname: "."}, nil)
	i.dir("/var/run/postgresql", 0o755, postgresUID)
	i.load(name, label, "PATH="+bin+":/usr/bin:/bin")
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%v\n%s%s", cmd.Args, out, &stderr)
	return strings.TrimSpace(string(out))
}
