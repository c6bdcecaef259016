package observe

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"strconv"
)

const module = "github.com/idem/idem"

// BuildInfo returns idem_build_info. An empty version means that of idem's module.
func BuildInfo(version string, format int) Gauge {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(build.Deps, &build.Main) {
			if m.Path == module {
				version = cmp.Or(version, m.Version)
			}
		}
	}
	return Gauge{
		Name: "idem_build_info", Help: "Always 1. The labels give the versions of idem and Go, and the stored format that this process writes.",
		Labels: map[string]string{"version": cmp.Or(version, "(devel)"), "goversion": runtime.Version(), "format": strconv.Itoa(format)},
		Value:  func() float64 { return 1 },
	}
}
