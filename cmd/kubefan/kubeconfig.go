package main

import (
	"fmt"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/cli/kubeconfig"
)

func newKubeconfigCommand() *cobra.Command {
	options := kubeconfig.Options{Connection: &genericclioptions.ConfigFlags{KubeConfig: new(string), Context: new(string)}}
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig for a gateway or one of its views",
		Long: fmt.Sprintf(`Print a kubeconfig that reaches a gateway, or one of its views, with the credentials
of your own context. It holds those credentials, so keep it as you do your own.

Examples:
  %[1]s kubeconfig --view mine > mine.kubeconfig
  %[1]s kubeconfig --view mine --gateway https://kubefan.example.com --gateway-ca ca.crt --add-context mine`, programName()),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			klog.SetLogger(logr.Discard())
			options.Out, options.Console = cmd.OutOrStdout(), cli.NewConsole(programName(), cmd.ErrOrStderr())
			return kubeconfig.Run(cmd.Context(), options)
		},
	}
	var sections cliflag.NamedFlagSets
	fs := sections.FlagSet("target")
	fs.StringVar(&options.View, "view", "", viewUsage+" Default: the gateway's root.")
	fs.StringVar(&options.Gateway, "gateway", "", "The gateway's URL. Default: the context's server.")
	fs.StringVar(&options.GatewayCAFile, "gateway-ca", "", "A file with the CA of the gateway's certificate. Default: the system's CAs, or with no --gateway the context's.")
	fs.StringVar(&options.AddContext, "add-context", "", "Add a context with this name to your kubeconfig, and print nothing.")
	options.Connection.AddFlags(sections.FlagSet("credentials"))
	addSections(cmd, sections)
	completeViews(cmd)
	completeContexts(cmd, options.Connection)
	return cmd
}
