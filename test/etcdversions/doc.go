// Package etcdversions tests the store on each etcd release that it supports, as an
// outside cluster with TLS and a user who is limited to the store's prefix. build.sh
// builds the older servers.
package etcdversions
