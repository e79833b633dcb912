// Command prebuild builds the sandbox's control plane, if need be, and prints its folder.
// Running it before go test keeps a cold build from counting against the tests' timeout.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/kubefan/kubefan/internal/sandbox"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	binaries, err := sandbox.EnsureBinaries(ctx, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(filepath.Dir(binaries.APIServer))
}
