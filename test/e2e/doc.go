// Package e2e tests the built idem binary, as its users run it.
package e2e
