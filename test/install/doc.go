// Package install tries idem as a new user would: it runs the README's commands and
// follows the docs' links. With IDEM_TEST_INSTALL=1 it also installs idem from a git
// URL and from a release archive, and imports it from another module.
package install
