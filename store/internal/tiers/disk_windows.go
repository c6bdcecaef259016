package tiers

import "golang.org/x/sys/windows"

func diskSpace(dir string) (used, free int64, err error) {
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return 0, 0, err
	}
	var available, total uint64
	err = windows.GetDiskFreeSpaceEx(name, &available, &total, nil)
	return int64(total - available), int64(available), err
}
