// Package engines tests the store on what PostgreSQL and etcd really do: with standbys,
// logical replicas, a pooler, distance, users, and unusual settings.
package engines
