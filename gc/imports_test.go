package gc_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestImportingPullsInNoServerCode(t *testing.T) {
	const module = "github.com/kubefan/kubefan/"
	servers := []string{"k8s.io/apiserver", "go.etcd.io", module + "internal/serve", module + "internal/sandbox"}

	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	must(t, err)
	deps := strings.Fields(string(output))
	if !slices.Contains(deps, module+"gc") {
		t.Fatalf("go list did not name the package itself: %q", deps)
	}
	for _, server := range servers {
		if at := slices.IndexFunc(deps, func(dep string) bool { return strings.HasPrefix(dep, server) }); at >= 0 {
			t.Errorf("the package depends on %s", deps[at])
		}
	}
}
