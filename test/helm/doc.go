// Package helm renders the chart with Helm's library, and runs its pods as processes on loopback.
// It has only tests.
package helm
