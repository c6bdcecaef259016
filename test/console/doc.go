// Package console tests the pages of server/admin in Chromium, and type-checks their
// scripts.
package console
