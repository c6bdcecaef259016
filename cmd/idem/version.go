package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
	etcdversion "go.etcd.io/etcd/api/v3/version"

	"github.com/idem/idem/store"
)

// version is stamped into a release with -ldflags "-X main.version=v1.2.3".
var version string

type versionInfo struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	Etcd     string `json:"etcd"`
	Format   int    `json:"format"`
}

func buildVersion() versionInfo {
	v := versionInfo{
		Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
		Etcd: etcdversion.Version, Format: store.FormatVersion,
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		v.Version = cmp.Or(v.Version, build.Main.Version)
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				v.Commit = setting.Value
			}
		}
	}
	v.Version = cmp.Or(v.Version, "(devel)")
	return v
}

func (a *app) versionCommand() *cobra.Command {
	return a.withOutput(&cobra.Command{
		Use:     "version",
		Short:   "Print the version, and the stored format that it writes",
		Example: "  idem version -o json",
		RunE: func(*cobra.Command, []string) error {
			v := buildVersion()
			return report(a, v, fmt.Sprintf("idem %s (%s %s, etcd %s, stored format %d)", v.Version, v.Go, v.Platform, v.Etcd, v.Format))
		},
	})
}
