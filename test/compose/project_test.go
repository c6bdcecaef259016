package compose

import (
	"crypto/rand"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem/store/storetest/testenv"
)

const (
	repository = "../.."
	patience   = 2 * time.Minute
	poll       = 200 * time.Millisecond
)

// project is docker-compose.yml, running under a name of its own.
type project struct {
	t       *testing.T
	name    string
	program []string
	env     []string
}

// up builds and starts everything, and removes it all when the test ends.
func up(t *testing.T) *project {
	testenv.Need(t, "docker", "docker.io")
	if exec.Command("docker", "version").Run() != nil {
		testenv.Missing(t, "no Docker engine answers")
	}
	name := "idemtest" + strings.ToLower(rand.Text()[:8])
	goImage, postgresImage, idemImage, label := name+"-go", name+"-postgres", name+"-idem", "idem.test="+name
	p := &project{t: t, name: name, program: []string{"docker", "compose"}, env: []string{
		"GO_IMAGE=" + goImage, "POSTGRES_IMAGE=" + postgresImage, "IDEM_IMAGE=" + idemImage, "IDEM_HOT_WINDOW=1s",
		"US_PORT=0", "EU_PORT=0", "AP_PORT=0", "US_ADMIN_PORT=0", "EU_ADMIN_PORT=0", "AP_ADMIN_PORT=0",
		"DOCKER_BUILDKIT=0", // BuildKit may ask a registry about a local image
	}}
	if exec.Command("docker", "compose", "version").Run() != nil {
		p.program = []string{testenv.Need(t, "docker-compose", "docker-compose")}
	}
	t.Cleanup(func() {
		if output(t, exec.Command("docker", "image", "ls", "--quiet", idemImage)) != "" {
			output(t, exec.Command("docker", "image", "rm", idemImage))
		}
		// The build's stages inherit the label, as does the container of a failed step.
		output(t, exec.Command("docker", "container", "prune", "--force", "--filter", "label="+label))
		output(t, exec.Command("docker", "image", "prune", "--all", "--force", "--filter", "label="+label))
	})
	loadPostgresImage(t, postgresImage, label)
	loadGoImage(t, goImage, label)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(p.compose("logs", "--no-color", "--tail=40"))
		}
		p.compose("down", "--volumes", "--timeout=0")
	})
	p.compose("up", "--detach")
	return p
}

func (p *project) compose(args ...string) string {
	p.t.Helper()
	cmd := exec.Command(p.program[0], slices.Concat(p.program[1:], []string{"--project-name", p.name}, args)...)
	cmd.Dir, cmd.Env = repository, append(os.Environ(), p.env...)
	defer func(start time.Time) { p.t.Logf("compose %s took %v", args[0], time.Since(start).Round(time.Second)) }(time.Now())
	return output(p.t, cmd)
}

// docker runs a command on a service's container, which is quicker than Compose.
func (p *project) docker(command, service string, args ...string) string {
	p.t.Helper()
	container := output(p.t, exec.Command("docker", "ps", "--all", "--quiet",
		"--filter", "label=com.docker.compose.project="+p.name, "--filter", "label=com.docker.compose.service="+service))
	return output(p.t, exec.Command("docker", slices.Concat([]string{command, container}, args)...))
}

func (p *project) awaitHealthy(services ...string) {
	p.t.Helper()
	for _, service := range services {
		testenv.Await(p.t, func() bool { return p.docker("inspect", service, "--format={{.State.Health.Status}}") == "healthy" }, service+" to be healthy")
	}
}

func (p *project) sql(service, query string) string {
	p.t.Helper()
	return p.docker("exec", service, "psql", "--dbname=idem", "--no-align", "--tuples-only", "--command", query)
}
