// Package compose runs docker-compose.yml on the local Docker engine. It needs no
// registry, since it makes stand-ins for the base images from installed files. So it does
// not try the official images, BuildKit, or the download of Go modules during a build.
//
// It takes minutes, so it runs only when asked:
//
//	IDEM_TEST_COMPOSE=1 go test ./test/compose
package compose
