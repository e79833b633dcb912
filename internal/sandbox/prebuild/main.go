// Command prebuild builds the sandbox's control plane, if need be, and prints its folder.
// With -controller-manager it builds kube-controller-manager too, and with -kubelets a hollow
// kubelet and kube-scheduler.
// Running it before go test keeps a cold build from counting against the tests' timeout.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/kubefan/kubefan/internal/sandbox"
)

func main() {
	withControllerManager := flag.Bool("controller-manager", false, "also build kube-controller-manager")
	withKubelets := flag.Bool("kubelets", false, "also build a hollow kubelet and kube-scheduler")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	binaries, err := sandbox.EnsureBinaries(ctx, os.Stderr)
	if err == nil && *withControllerManager {
		_, err = sandbox.EnsureControllerManager(ctx, os.Stderr)
	}
	if err == nil && *withKubelets {
		_, _, err = sandbox.EnsureKubelets(ctx, os.Stderr)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(filepath.Dir(binaries.APIServer))
}
