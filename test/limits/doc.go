// Package limits takes the built binary to each limit in docs/http.md and docs/cli.md and
// just past it, under a memory cap that the kernel enforces. The tests need Linux.
package limits
