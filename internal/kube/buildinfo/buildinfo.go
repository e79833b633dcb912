// Package buildinfo says which build of kubefan is running.
package buildinfo

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

// release is set by the linker in the Makefile and in the Dockerfile.
var release string

// Info describes a build.
type Info struct {
	// Version is the release, or else what Go derives from the module or the checkout.
	Version string `json:"version"`
	// Commit is empty if the build was not made in a checkout.
	Commit    string `json:"commit,omitempty"`
	GoVersion string `json:"goVersion"`
	Platform  string `json:"platform"`
}

// Read returns the running build.
func Read() Info {
	build, ok := debug.ReadBuildInfo()
	if !ok {
		build = &debug.BuildInfo{}
	}
	return describe(release, build)
}

func describe(release string, build *debug.BuildInfo) Info {
	info := Info{
		Version:   cmp.Or(release, build.Main.Version, "(devel)"),
		GoVersion: runtime.Version(),
		Platform:  runtime.GOOS + "/" + runtime.GOARCH,
	}
	for _, setting := range build.Settings {
		if setting.Key == "vcs.revision" {
			info.Commit = setting.Value
		}
	}
	return info
}

func (i Info) String() string {
	if i.Commit == "" {
		return fmt.Sprintf("%s (%s, %s)", i.Version, i.GoVersion, i.Platform)
	}
	return fmt.Sprintf("%s (commit %.12s, %s, %s)", i.Version, i.Commit, i.GoVersion, i.Platform)
}
