// Package helm renders the chart with Helm's library, and runs its pods as processes on loopback.
// It has only tests. Scheduling, DNS, volumes' permissions and rollouts need a cluster, and are
// not tested. The renderer is a module of its own, so that test/ does not depend on Kubernetes.
package helm
