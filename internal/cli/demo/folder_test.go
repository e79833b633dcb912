package demo

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/sandbox"
)

func TestFolderHoldsOneDemoAtATime(t *testing.T) {
	dir := t.TempDir()
	first := mustClaim(t, dir)
	if _, err := claimFolder(dir); err == nil || !strings.Contains(err.Error(), "already running") {
		t.Errorf("a second claim returned %v, want it refused", err)
	}
	first.release()
	mustClaim(t, dir).release()
}

func TestKilledDemosKubeconfigIsRemoved(t *testing.T) {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	if err := sandbox.WriteKubeconfig(kubeconfig, &rest.Config{}); err != nil {
		t.Fatal(err)
	}
	defer mustClaim(t, filepath.Dir(kubeconfig)).release()
	if _, err := os.Stat(kubeconfig); !os.IsNotExist(err) {
		t.Errorf("the stale kubeconfig is still there (%v)", err)
	}
}

func TestUsersFilesAreKept(t *testing.T) {
	for _, test := range []struct {
		name, file, content string
		wantRefusal         bool
	}{
		{"unrelated file", "notes", "mine", false},
		{"log of the same name", "gateway.log", "mine", false},
		{"unreadable kubeconfig", "kubeconfig", "mine", true},
		{"another cluster", "kubeconfig", "{clusters: [{name: prod}], users: [{name: me}]}", true},
		{"cluster added to ours", "kubeconfig", "{clusters: [{name: kubefan-sandbox}, {name: prod}], users: [{name: kubefan-sandbox}]}", true},
	} {
		t.Run(test.name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), test.file)
			if err := os.WriteFile(path, []byte(test.content), 0o600); err != nil {
				t.Fatal(err)
			}

			folder, err := claimFolder(filepath.Dir(path))
			if err == nil {
				folder.release()
			}

			if refused := err != nil; refused != test.wantRefusal {
				t.Errorf("the claim returned %v, want refusal to be %t", err, test.wantRefusal)
			}
			if got, err := os.ReadFile(path); string(got) != test.content {
				t.Errorf("the file now holds %q (%v)", got, err)
			}
		})
	}
}

func mustClaim(t *testing.T, dir string) *folder {
	t.Helper()
	folder, err := claimFolder(dir)
	if err != nil {
		t.Fatal(err)
	}
	return folder
}
