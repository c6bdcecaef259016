package helm

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/test/proc"
)

func TestMain(m *testing.M) { proc.Main(m) }

const (
	releaseName = "idem"
	namespace   = "shop"
	// quickFlags spare the compiler a part of its work on Kubernetes' packages. .ci/run has the
	// same, so that they are compiled once.
	quickFlags = `'-gcflags=k8s.io/...=-N -l -dwarf=false'`
)

// renderer builds the program in ./render. It stays in .bin, so that a later run need not link it.
var renderer = sync.OnceValues(func() (string, error) {
	path, err := filepath.Abs("../../.bin/render-chart")
	if err != nil {
		return "", err
	}
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path)
	build.Dir, build.Env = "render", append(os.Environ(), "GOWORK=off", "GOFLAGS="+quickFlags)
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the renderer: %w\n%s", err, out)
	}
	return path, nil
})

type labels = map[string]string

// object has the fields that the tests read, of any kind. The renderer has checked the rest.
type object struct {
	Kind     string
	Metadata metadata
	Data     map[string]string
	Spec     struct {
		// Selector is labels in a Service, and has them under matchLabels elsewhere.
		Selector             json.RawMessage
		Replicas             int
		ServiceName          string
		PodManagementPolicy  string
		VolumeClaimTemplates []struct{ Metadata metadata }
		Template             struct {
			Metadata metadata
			Spec     podSpec
		}
		PublishNotReadyAddresses bool
		Ports                    []struct{ Name, TargetPort string }
		MaxUnavailable           int
		Endpoints                []struct{ Port, Path, Scheme string }
	}
}

type metadata struct {
	Name, Namespace     string
	Labels, Annotations labels
}

type release struct {
	Objects []object
	Notes   string
}

// documented returns the values that the docs tell a user to start from.
func documented(t *testing.T) string {
	page, err := os.ReadFile("../../docs/install.md")
	require.NoError(t, err)
	return regexp.MustCompile("(?s)```yaml\r?\n(.*?)```").FindStringSubmatch(string(page))[1]
}

// render merges the values, as several -f do.
func render(t *testing.T, name string, values ...string) proc.Result {
	t.Helper()
	path, err := renderer()
	require.NoError(t, err)
	chart, err := filepath.Abs("../../deploy/helm/idem")
	require.NoError(t, err)
	return proc.Command{Path: path, Args: []string{chart, name, namespace}, Stdin: strings.Join(values, "\n---\n")}.Run(t)
}

// install renders the documented values, with changes.
func install(t *testing.T, changes ...string) release {
	t.Helper()
	result := render(t, releaseName, append([]string{documented(t)}, changes...)...)
	require.Zero(t, result.Code, result.Stderr)
	return decode[release](t, []byte(result.Stdout))
}

func decode[T any](t *testing.T, text []byte) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal(text, &value), "%s", text)
	return value
}

func (r release) find(t *testing.T, kind, name string) object {
	t.Helper()
	for _, o := range r.Objects {
		if regexp.MustCompile("^("+kind+")$").MatchString(o.Kind) && o.Metadata.Name == name {
			return o
		}
	}
	require.FailNow(t, "the release lacks an object", "%s %s", kind, name)
	return object{}
}

func (r release) workload(t *testing.T) object {
	t.Helper()
	return r.find(t, "StatefulSet|Deployment", releaseName)
}

func (o object) selector(t *testing.T) labels {
	if o.Kind == "Service" {
		return decode[labels](t, o.Spec.Selector)
	}
	return decode[struct{ MatchLabels labels }](t, o.Spec.Selector).MatchLabels
}
