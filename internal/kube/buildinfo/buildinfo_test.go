package buildinfo

import (
	"runtime/debug"
	"strings"
	"testing"
)

func TestEveryWayOfBuildingHasAVersion(t *testing.T) {
	checkout := debug.BuildInfo{
		Main:     debug.Module{Version: "v0.1.1-0.20260102030405-0123456789ab+dirty"},
		Settings: []debug.BuildSetting{{Key: "vcs", Value: "git"}, {Key: "vcs.revision", Value: "0123456789abcdef"}},
	}
	for way, c := range map[string]struct {
		release string
		build   debug.BuildInfo
		want    string
	}{
		"make dist":    {"v0.2.0", checkout, "v0.2.0 (commit 0123456789ab, go"},
		"go build":     {"", checkout, "v0.1.1-0.20260102030405-0123456789ab+dirty (commit 0123456789ab, go"},
		"docker build": {"v0.2.0", debug.BuildInfo{Main: debug.Module{Version: "(devel)"}}, "v0.2.0 (go"},
		"go install":   {"", debug.BuildInfo{Main: debug.Module{Version: "v0.1.0"}}, "v0.1.0 (go"},
		"no module":    {"", debug.BuildInfo{}, "(devel) (go"},
	} {
		if got := describe(c.release, &c.build).String(); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s gives %q, want %q...", way, got, c.want)
		}
	}
}
