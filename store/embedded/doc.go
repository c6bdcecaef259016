// Package embedded runs real etcd inside the process, alone or as one member of a
// cluster, and keeps it healthy: it compacts, defragments and clears space alarms
// by itself.
//
// A server calls [Start]. A tool that should work whether or not that server runs
// calls [Attach]. Both reach a member in its process or through a unix socket in its
// data directory, so the directory's mode is the access control. A lone member opens
// no TCP port. A cluster member opens one for its peers, and if asked, one for gateways.
package embedded
