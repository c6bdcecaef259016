package helm

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const ownEtcd = `{embedded: {certsSecret: ""}, etcd: {endpoints: ["https://etcd:2379"]}}`

func TestWrongValuesSayWhatIsWrong(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		`image: {tag: ""}`:                                 "image.tag are required",
		`storeNamespace: ""`:                               "storeNamespace is required",
		`storeNamespace: "a b"`:                            "/storeNamespace",
		`secrets: {archive: "postgres://db/idem"}`:         "/secrets/archive",
		`secrets: {api-token: {name: a, key: b}}`:          "'api-token' not allowed",
		`embedded: {certsSecret: ""}`:                      "give etcd.endpoints for your own etcd, or embedded.certsSecret",
		`etcd: {endpoints: ["https://etcd:2379"]}`:         "not both",
		`etcd: {replicas: 5}`:                              "an embedded cluster has three members",
		`upstrem: http://payments`:                         "'upstrem' not allowed",
		`upstream: payments:3000`:                          "/upstream",
		`upstream: ""`:                                     "there is nothing to serve",
		`tenant: ""`:                                       "tenant is required",
		`routes: [{mode: required}]`:                       "missing property 'match'",
		`settings: {Data_Dir: /tmp}`:                       "settings.data-dir: the chart sets it",
		`settings: {archive: none}`:                        "give it as secrets.archive",
		`settings: {namespace: other}`:                     "give it as storeNamespace",
		`settings: {max-execution: 90}`:                    `max-execution: "90" is not a duration`,
		`env: [{name: IDEM_ARCHIVE, value: none}]`:         "give IDEM_ARCHIVE under settings or secrets",
		`podLabels: {idem/store-namespace: other}`:         "the chart sets idem/store-namespace",
		`files: {idem.yaml: ""}`:                           "the chart writes idem.yaml",
		`secrets: {tls-cert: {name: a, key: b}}`:           "give serviceMonitor.tlsConfig",
		ownEtcd + "\n---\nembedded: {recovery: true}":      "embedded.recovery needs an embedded cluster",
		`tolerations: [{key: a, afect: NoSchedule}]`:       `unknown field "spec.template.spec.tolerations[0].afect"`,
		`serviceMonitor: {tlsConfig: {serverNam: a.test}}`: `unknown field "spec.endpoints[0].tlsConfig.serverNam"`,
	} {
		result := render(t, releaseName, documented(t), values)
		assert.Equal(t, 1, result.Code, values)
		assert.Contains(t, result.Stderr, want, values)
	}
	assert.Contains(t, render(t, releaseName).Stderr, "secrets.archive is required")
	for _, name := range []string{"1st", "pay.eu", strings.Repeat("a", 48)} {
		assert.Contains(t, render(t, name, documented(t)).Stderr, "the release's name", name)
	}
}

func TestTheObjectsFitTogether(t *testing.T) {
	t.Parallel()
	for values, spread := range map[string]string{"": "DoNotSchedule", "embedded: {strictSpread: false}": "ScheduleAnyway", ownEtcd: "ScheduleAnyway"} {
		r := install(t, values, `{podLabels: {team: "123"}, podAnnotations: {note: "a: b"}, image: {pullSecrets: [registry]}, priorityClassName: high,
			embedded: {storageClass: fast}, nodeSelector: {pool: pay}, env: [{name: OTEL_SERVICE_NAME, value: idem}]}`)
		pods, headless := r.workload(t).Spec.Template, r.find(t, "Service", "idem-pods")
		var ports []string
		for _, port := range pods.Spec.Containers[0].Ports {
			ports = append(ports, port.Name)
		}
		for _, o := range r.Objects {
			assert.Equal(t, namespace, o.Metadata.Namespace, o.Kind)
			if o.Kind != "ConfigMap" && o.Kind != "ServiceMonitor" {
				require.NotEmpty(t, o.selector(t), o.Kind)
				assert.Subset(t, pods.Metadata.Labels, o.selector(t), o.Kind)
			}
			for _, port := range o.Spec.Ports {
				assert.Contains(t, ports, port.TargetPort)
			}
		}
		public, scraped := r.find(t, "Service", releaseName), r.find(t, "ServiceMonitor", releaseName).selector(t)
		assert.Equal(t, []struct{ Name, TargetPort string }{{"gateway", "gateway"}}, public.Spec.Ports)
		assert.Subset(t, headless.Metadata.Labels, scraped)
		assert.NotSubset(t, public.Metadata.Labels, scraped)
		assert.True(t, headless.Spec.PublishNotReadyAddresses)
		assert.Equal(t, 1, r.find(t, "PodDisruptionBudget", releaseName).Spec.MaxUnavailable)
		zones := pods.Spec.TopologySpreadConstraints[0]
		assert.Equal(t, "topology.kubernetes.io/zone "+spread, zones.TopologyKey+" "+zones.WhenUnsatisfiable)
		assert.Subset(t, pods.Metadata.Labels, zones.LabelSelector.MatchLabels)
		if set := r.workload(t); set.Kind == "StatefulSet" {
			assert.Equal(t, "idem-pods Parallel", set.Spec.ServiceName+" "+set.Spec.PodManagementPolicy)
		}
	}
}

func TestWhatAnUpgradeChanges(t *testing.T) {
	t.Parallel()
	before := install(t, ownEtcd)
	pods := func(r release) metadata { return r.workload(t).Spec.Template.Metadata }
	assert.Equal(t, pods(before), pods(install(t, ownEtcd, "etcd: {replicas: 5}")))
	for _, values := range []string{"settings: {wait: 1s}", "routes: []", "files: {a.json: '{}'}"} {
		assert.NotEqual(t, pods(before), pods(install(t, ownEtcd, values)), "%s must roll the pods", values)
	}

	// Kubernetes refuses the workload's new selector. What it accepts must leave the old pods as they were.
	after := install(t, ownEtcd, "storeNamespace: other")
	assert.NotEqual(t, before.workload(t).selector(t), after.workload(t).selector(t))
	assert.Subset(t, pods(before).Labels, after.find(t, "Service", releaseName).selector(t))
	assert.Equal(t, before.find(t, "ConfigMap", releaseName).Data, after.find(t, "ConfigMap", releaseName).Data)
}
