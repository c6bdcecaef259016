package helm

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/idem/idem/store/storetest/testenv"
	"github.com/idem/idem/test/proc"
)

type podSpec struct {
	TerminationGracePeriodSeconds float64
	TopologySpreadConstraints     []struct {
		TopologyKey, WhenUnsatisfiable string
		LabelSelector                  struct{ MatchLabels labels }
	}
	Containers []container
	Volumes    []struct {
		Name      string
		ConfigMap *struct{ Name string }
		Secret    *secretVolume
		Projected struct {
			Sources []struct{ Secret secretVolume }
		}
	}
}

type container struct {
	Args []string
	Env  []struct {
		Name, Value string
		ValueFrom   struct {
			FieldRef         struct{ FieldPath string }
			SecretKeyRef     *struct{ Name, Key string }
			ResourceFieldRef *struct{}
		}
	}
	Ports []struct {
		Name          string
		ContainerPort int
	}
	LivenessProbe, ReadinessProbe struct {
		HTTPGet struct{ Path, Port, Scheme string }
	}
	VolumeMounts []struct{ Name, MountPath string }
}

// secretVolume has Name in a projection, and else SecretName.
type secretVolume struct {
	Name, SecretName string
	Items            []struct{ Key, Path string }
}

// cluster stands in for Kubernetes. A mount becomes a directory, and a pod's ports and its name
// in DNS become addresses on loopback. All else runs as it was rendered.
type cluster struct {
	t *testing.T
	// secrets are by "NAME/KEY".
	secrets map[string]string
	// addresses are by "POD:PORT", and claims by "TEMPLATE-POD". Both outlive their pods.
	addresses, claims map[string]string
	client            *http.Client
}

func newCluster(t *testing.T, secrets map[string]string) *cluster {
	return &cluster{t, secrets, map[string]string{}, map[string]string{}, &http.Client{Timeout: proc.Patience, Transport: &http.Transport{DisableKeepAlives: true}}}
}

func (c *cluster) address(pod string, port int) string {
	key := fmt.Sprint(pod, ":", port)
	if c.addresses[key] == "" {
		c.addresses[key] = testenv.FreeAddress(c.t)
	}
	return c.addresses[key]
}

// resolve replaces the names that a StatefulSet's pods have in DNS.
func (c *cluster) resolve(r release, text string) string {
	set := r.workload(c.t).Spec
	for i := range set.Replicas {
		pod := fmt.Sprint(releaseName, "-", i)
		for _, port := range set.Template.Spec.Containers[0].Ports {
			text = strings.ReplaceAll(text, fmt.Sprintf("%s.%s.%s.svc:%d", pod, set.ServiceName, namespace, port.ContainerPort), c.address(pod, port.ContainerPort))
		}
	}
	return text
}

func (c *cluster) secret(name, key string) string {
	require.Contains(c.t, c.secrets, name+"/"+key)
	return c.secrets[name+"/"+key]
}

// addSecret is `kubectl create secret generic NAME --from-file=DIR`.
func (c *cluster) addSecret(name, dir string) {
	files, err := os.ReadDir(dir)
	require.NoError(c.t, err)
	for _, file := range files {
		text, err := os.ReadFile(filepath.Join(dir, file.Name()))
		require.NoError(c.t, err)
		c.secrets[name+"/"+file.Name()] = string(text)
	}
}

type pod struct {
	*cluster
	*proc.Process
	container
	env []string
	// ports has each named port's address.
	ports map[string]string
}

// schedule prepares a pod's files and variables.
func (c *cluster) schedule(r release, ordinal int) *pod {
	name, workload := fmt.Sprint(releaseName, "-", ordinal), r.workload(c.t).Spec
	p := &pod{cluster: c, container: workload.Template.Spec.Containers[0], ports: map[string]string{}}
	dirs, pairs := map[string]string{}, []string{}
	for _, volume := range workload.Template.Spec.Volumes {
		dirs[volume.Name] = c.t.TempDir()
	}
	for _, template := range workload.VolumeClaimTemplates {
		claim := template.Metadata.Name + "-" + name
		if c.claims[claim] == "" {
			c.claims[claim] = c.t.TempDir()
		}
		dirs[template.Metadata.Name] = c.claims[claim]
	}
	for _, mount := range p.VolumeMounts {
		require.Contains(c.t, dirs, mount.Name)
		pairs = append(pairs, mount.MountPath, dirs[mount.Name])
	}
	for _, port := range p.Ports {
		p.ports[port.Name] = c.address(name, port.ContainerPort)
		pairs = append(pairs, fmt.Sprint(" :", port.ContainerPort), " "+p.ports[port.Name])
	}
	local := strings.NewReplacer(pairs...)
	p.fill(r, dirs, local)

	for _, variable := range p.Env {
		value := c.resolve(r, local.Replace(variable.Value))
		switch from := variable.ValueFrom; {
		case from.FieldRef.FieldPath == "metadata.name":
			value = name
		case from.SecretKeyRef != nil:
			value = c.secret(from.SecretKeyRef.Name, from.SecretKeyRef.Key)
		case from.ResourceFieldRef != nil:
			value = fmt.Sprint(2 << 30)
		}
		p.env = append(p.env, variable.Name+"="+value)
	}
	return p
}

// fill writes the files of the pod's volumes.
func (p *pod) fill(r release, dirs map[string]string, local *strings.Replacer) {
	for _, volume := range r.workload(p.t).Spec.Template.Spec.Volumes {
		write := func(file, text string) {
			require.NoError(p.t, os.WriteFile(filepath.Join(dirs[volume.Name], file), []byte(text), 0o440))
		}
		project := func(secret secretVolume) {
			for _, item := range secret.Items {
				write(item.Path, p.secret(secret.Name+secret.SecretName, item.Key))
			}
		}
		if volume.ConfigMap != nil {
			for file, text := range r.find(p.t, "ConfigMap", volume.ConfigMap.Name).Data {
				text = local.Replace(text)
				require.NotRegexp(p.t, `listen: :`, text, "it listens on a port that the container does not declare")
				write(file, text)
			}
		}
		if volume.Secret != nil {
			project(*volume.Secret)
		}
		for _, source := range volume.Projected.Sources {
			project(source.Secret)
		}
	}
}

// start does not wait for the pod to be ready.
func (c *cluster) start(r release, ordinal int) *pod {
	p := c.schedule(r, ordinal)
	p.Process = proc.Command{Args: p.Args, Env: p.env}.Start(c.t)
	return p
}

func (c *cluster) startAll(r release) (pods []*pod) {
	for i := range r.workload(c.t).Spec.Replicas {
		pods = append(pods, c.start(r, i))
	}
	return pods
}

// exec is `kubectl exec POD -- idem ARGS`, which must succeed.
func (p *pod) exec(args ...string) string {
	p.t.Helper()
	result := proc.Command{Args: args, Env: p.env}.Run(p.t)
	require.Zero(p.t, result.Code, result.Stderr)
	return result.Stdout
}

// send returns the answer's status and body.
func (p *pod) send(method, scheme, port, path, body string, header http.Header) (int, string) {
	p.t.Helper()
	require.Contains(p.t, p.ports, port)
	request, err := http.NewRequest(method, strings.ToLower(scheme)+"://"+p.ports[port]+path, strings.NewReader(body))
	require.NoError(p.t, err)
	request.Header = header
	response, err := p.client.Do(request)
	require.NoError(p.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(p.t, err)
	return response.StatusCode, string(text)
}

// awaitProbes waits until both probes pass.
func (p *pod) awaitProbes() {
	p.t.Helper()
	p.AwaitReady(p.t)
	for _, get := range []struct{ Path, Port, Scheme string }{p.LivenessProbe.HTTPGet, p.ReadinessProbe.HTTPGet} {
		testenv.Await(p.t, func() bool {
			status, _ := p.send(http.MethodGet, get.Scheme, get.Port, get.Path, "", http.Header{})
			return status == http.StatusOK
		}, get.Path)
	}
}

// requireRefusal waits for the pod to fail.
func (p *pod) requireRefusal(why string) {
	p.t.Helper()
	result := p.Wait(p.t)
	require.Equal(p.t, 1, result.Code)
	require.Contains(p.t, result.Stderr, why)
	require.NotContains(p.t, result.Stderr, "created a new store")
}
