// Package proxies tests the configurations in docs/proxies on real nginx, HAProxy and
// Caddy: alone, and between `idem serve` and an app that is being deployed.
package proxies
