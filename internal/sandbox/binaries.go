package sandbox

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
)

// assetsVariable names a folder of ready-made binaries, as it does for envtest.
const assetsVariable = "KUBEBUILDER_ASSETS"

// Binaries holds the absolute paths of the control plane's programs.
type Binaries struct {
	Etcd, APIServer, Kubectl string
}

// EnsureBinaries finds the control plane in KUBEBUILDER_ASSETS, where that is set. Otherwise it
// finds it in the user's cache folder, building it first if it is not there, which takes minutes
// and is reported to progress (stderr if nil). Concurrent callers share one build, also across
// processes.
func EnsureBinaries(ctx context.Context, progress io.Writer) (Binaries, error) {
	if dir := os.Getenv(assetsVariable); dir != "" {
		binaries, err := binariesIn(dir)
		if err != nil {
			return Binaries{}, fmt.Errorf("%s must hold etcd, kube-apiserver and kubectl (unset it to have them built): %w", assetsVariable, err)
		}
		return binaries, nil
	}

	cache, err := os.UserCacheDir()
	if err != nil {
		return Binaries{}, fmt.Errorf("nowhere to keep the control plane (set %s to use your own): %w", assetsVariable, err)
	}
	if progress == nil {
		progress = os.Stderr
	}
	dir := filepath.Join(cache, "kubefan", buildName())
	if binaries, err := binariesIn(dir); err == nil {
		return binaries, nil
	}
	if err := buildOnce(ctx, dir, progress); err != nil {
		return Binaries{}, fmt.Errorf("building the control plane: %w", err)
	}
	return binariesIn(dir)
}

// binariesIn fails unless all three programs are in dir and executable.
func binariesIn(dir string) (Binaries, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Binaries{}, err
	}
	binaries := Binaries{
		Etcd:      filepath.Join(dir, "etcd"),
		APIServer: filepath.Join(dir, "kube-apiserver"),
		Kubectl:   filepath.Join(dir, "kubectl"),
	}
	for _, path := range []string{binaries.Etcd, binaries.APIServer, binaries.Kubectl} {
		if _, err := exec.LookPath(path); err != nil {
			return Binaries{}, fmt.Errorf("%s is missing or not executable", path)
		}
	}
	return binaries, nil
}
