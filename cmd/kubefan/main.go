// Command kubefan is shared list/watch for Kubernetes. Under the name kubectl-fan it
// is a kubectl plugin.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/cli"
)

const (
	exitFailure     = 1
	exitInterrupted = 130 // as a shell reports SIGINT
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal does not wait for the shutdown
	root := newRootCommand()
	root.SetArgs(arguments())
	err := root.ExecuteContext(ctx)
	klog.Flush()
	switch {
	case err == nil:
	case errors.Is(err, cli.ErrReported):
		os.Exit(exitFailure)
	case ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))):
		os.Exit(exitInterrupted)
	default:
		cli.NewConsole(programName(), os.Stderr).Printf("%v", err)
		os.Exit(exitFailure)
	}
}

func binaryName() string { return strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe") }

// programName returns what the user typed to run this binary.
func programName() string {
	if binaryName() == "kubectl-fan" {
		return "kubectl fan"
	}
	return "kubefan"
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "kubefan",
		Short:         "Shared list/watch for Kubernetes",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: programName()},
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(newServeCommand(), newNodeCommand(), newDemoCommand(), newGetCommand(), newWatchCommand())
	root.AddCommand(newKubeconfigCommand(), newInjectCommand(), newGCCommand(), newTopCommand(), newVersionCommand())
	return root
}
