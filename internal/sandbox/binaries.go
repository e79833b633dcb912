package sandbox

import (
	"context"
	"fmt"
	"io"
	"os"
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
	dir, err := assets()
	if err != nil {
		return Binaries{}, err
	}
	if dir == "" {
		if dir, err = controlPlane.ensure(ctx, progress); err != nil {
			return Binaries{}, err
		}
	} else if err := controlPlane.isIn(dir); err != nil {
		return Binaries{}, fmt.Errorf("%s must hold %s (unset it to have them built): %w", assetsVariable, controlPlane.title, err)
	}
	return Binaries{
		Etcd:      filepath.Join(dir, "etcd"),
		APIServer: filepath.Join(dir, "kube-apiserver"),
		Kubectl:   filepath.Join(dir, "kubectl"),
	}, nil
}

// EnsureControllerManager does the same for kube-controller-manager, and returns its path.
// envtest's assets lack it, so it is also built where KUBEBUILDER_ASSETS does not hold it.
func EnsureControllerManager(ctx context.Context, progress io.Writer) (string, error) {
	dir, err := controllerManager.findOrBuild(ctx, progress)
	return filepath.Join(dir, "kube-controller-manager"), err
}

// EnsureKubelets does the same for the hollow kubelet and kube-scheduler, and returns their paths.
func EnsureKubelets(ctx context.Context, progress io.Writer) (kubelet, scheduler string, err error) {
	dir, err := kubelets.findOrBuild(ctx, progress)
	return filepath.Join(dir, "hollow-kubelet"), filepath.Join(dir, "kube-scheduler"), err
}

// findOrBuild returns KUBEBUILDER_ASSETS if that holds the bundle, and otherwise the bundle's own folder.
func (b bundle) findOrBuild(ctx context.Context, progress io.Writer) (string, error) {
	dir, err := assets()
	if err == nil && (dir == "" || b.isIn(dir) != nil) {
		return b.ensure(ctx, progress)
	}
	return dir, err
}

// assets returns the absolute path in KUBEBUILDER_ASSETS, or nothing.
func assets() (string, error) {
	if dir := os.Getenv(assetsVariable); dir != "" {
		return filepath.Abs(dir)
	}
	return "", nil
}
