package bulk_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestImportingPullsInNoServerCode(t *testing.T) {
	t.Parallel()
	const module = "github.com/kubefan/kubefan/"
	own := []string{"bulk", "api/bulk/v1alpha1", "internal/bulk/bulkclient", "internal/bulk/frames", "internal/kube/protofield", "internal/kube/viewpath", "internal/kube/wakeup"}
	servers := []string{"k8s.io/apiserver", "k8s.io/apiextensions-apiserver", "k8s.io/component-base", "sigs.k8s.io/controller-runtime", "go.etcd.io"}

	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	must(t, err)
	if !strings.Contains(string(deps), module+"bulk\n") {
		t.Fatalf("go list did not name the package itself:\n%s", deps)
	}
	for dep := range strings.FieldsSeq(string(deps)) {
		name, isOwn := strings.CutPrefix(dep, module)
		if isOwn && !slices.Contains(own, name) || slices.ContainsFunc(servers, func(s string) bool { return strings.HasPrefix(dep, s) }) {
			t.Errorf("the package depends on %s", dep)
		}
	}
}
