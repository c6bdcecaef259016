// Package install tries idem as a new user would: it runs the commands of the README and
// the tutorial, and follows the docs' links. With IDEM_TEST_INSTALL=1 it also installs idem
// from a git URL and from a release archive, runs the demo from each outside the checkout,
// and imports it from another module. It removes its version from Go's module cache afterwards.
//
//	IDEM_TEST_INSTALL=1 go test -timeout 20m ./test/install
package install
