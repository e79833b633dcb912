package main

import (
	"context"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kubefan/kubefan/internal/cli/demo"
)

func newDemoCommand() *cobra.Command {
	var opts demo.Options
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Try the gateway on a local cluster that keeps changing",
		Long: `Start a real etcd and kube-apiserver on loopback, fill them with nodes, pods and
a custom resource, keep those changing, and run the gateway in front. The demo
prints commands to try, and runs until Ctrl-C.

The first run builds the control plane into your cache folder, which needs Go
and takes some minutes. To use your own etcd, kube-apiserver and kubectl instead,
set KUBEBUILDER_ASSETS to their folder.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Closing the terminal cleans up as Ctrl-C does, unless we are under nohup.
			ctx := cmd.Context()
			if !signal.Ignored(syscall.SIGHUP) {
				var stop context.CancelFunc
				ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
				defer stop()
			}
			opts.Out = cmd.OutOrStdout()
			return demo.Run(ctx, opts)
		},
	}
	cmd.Flags().StringVar(&opts.Dir, "dir", ".demo", "Folder for the kubeconfig and the gateway's log")
	return cmd
}
