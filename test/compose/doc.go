// Package compose runs docker-compose.yml on the local Docker engine. It needs no
// registry, since it makes stand-ins for the base images from installed files.
//
// It takes minutes, so it runs only when asked:
//
//	IDEM_TEST_COMPOSE=1 go test ./test/compose
package compose
