//go:build !(linux || darwin || freebsd || windows)

package tiers

import "errors"

func diskSpace(string) (used, free int64, err error) { return 0, 0, errors.ErrUnsupported }
