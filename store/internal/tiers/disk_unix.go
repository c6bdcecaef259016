//go:build linux || darwin || freebsd

package tiers

import "syscall"

//nolint:unconvert // the fields' types differ between systems
func diskSpace(dir string) (used, free int64, err error) {
	var fs syscall.Statfs_t
	err = syscall.Statfs(dir, &fs)
	block := int64(fs.Bsize)
	return int64(fs.Blocks-fs.Bfree) * block, max(0, int64(fs.Bavail)) * block, err
}
