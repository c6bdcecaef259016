// Package upgrade builds the released idem from git, fills stores with it, and hands them
// to this checkout's binary. In a checkout that lacks that commit, its tests are skipped.
package upgrade
