package main

import (
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/cli/top"
	"github.com/kubefan/kubefan/internal/kube/status"
)

func newTopCommand() *cobra.Command {
	options := top.Options{Connection: genericclioptions.NewConfigFlags(true)}
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show what a gateway mirrors, who uses it and what it forwards",
		Long: fmt.Sprintf(`Show a gateway: its mirrors, its heaviest callers, the watches that it serves
against those that it holds upstream, and each resource that is forwarded or not
served, with the reason. On a terminal the view is live, and q quits. In a pipe or
a file it is printed once, in full.

If the context is an ordinary cluster, find the chart's install there, add up its
replicas, and list the labelled pods that do not go through it.

You need get on the non-resource URL %[2]s, and for an install the
right to list its pods and forward ports to them.

Examples:
  %[1]s top
  %[1]s top --server https://127.0.0.1:8443 --certificate-authority ca.crt
  %[1]s top -o json`, programName(), status.Path),
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			klog.SetLogger(logr.Discard()) // client-go's log lines would garble the screen
			options.In, options.Out = cmd.InOrStdin(), cmd.OutOrStdout()
			return top.Run(cmd.Context(), options)
		},
	}

	var sections cliflag.NamedFlagSets
	fs := sections.FlagSet("output")
	fs.StringVarP(&options.Output, "output", "o", "", "Print the status once, as json or yaml.")
	fs.DurationVar(&options.Interval, "interval", time.Second, "How often the live view asks the gateway.")

	fs = sections.FlagSet("gateway")
	fs.StringVar(&options.Gateway, "gateway", "", "The NAMESPACE/NAME of the chart's Service and ConfigMap. Default: the install that the cluster has.")
	fs.StringVar(&options.GatewayCAFile, "gateway-ca", "", "That gateway's CA, in PEM. Default: what the chart published.")

	options.Connection.Namespace, options.Connection.CacheDir = nil, nil
	options.Connection.AddFlags(sections.FlagSet("connection"))
	addSections(cmd, sections)
	completeFlag(cmd, "output", cobra.FixedCompletions(cli.DocumentFormats, cobra.ShellCompDirectiveNoFileComp))
	completeContexts(cmd, options.Connection)
	return cmd
}
