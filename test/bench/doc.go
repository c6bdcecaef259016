// Package bench measures idem beside its alternatives, on real servers with fsync
// on. Each benchmark times its own runs, so pass -benchtime 1x. The commands and
// the current figures are in docs/performance.md.
package bench
