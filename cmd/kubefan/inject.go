package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/inject"
	"github.com/kubefan/kubefan/internal/kube/install"
)

func newInjectCommand() *cobra.Command {
	var options inject.Options
	cmd := &cobra.Command{
		Use:   "inject [FILE...]",
		Short: "Print manifests with their workloads pointed at the gateway",
		Long: fmt.Sprintf(`Read manifests from files or standard input, and print them with each workload
pointed at the gateway and given its CA. Other documents pass through. The address
and the CAs come from the cluster, where the chart has published them.

Examples:
  %[1]s inject agent.yaml | kubectl apply -f -
  %[1]s inject --node-view -n logging agent.yaml
  kustomize build . | %[1]s inject --gateway-ca gateway.crt --cluster-ca cluster.crt`, programName()),
		RunE: func(cmd *cobra.Command, files []string) error {
			if len(files) == 0 && term.IsTerminal(int(os.Stdin.Fd())) {
				return errors.New("name a file of manifests, or pipe them in")
			}
			console := cli.NewConsole(programName(), cmd.ErrOrStderr())
			options.Files, options.In, options.Out = files, cmd.InOrStdin(), cmd.OutOrStdout()
			options.Warn = func(message string) { console.Printf("warning: %s", message) }
			return inject.Run(cmd.Context(), options)
		},
	}

	var sections cliflag.NamedFlagSets
	fs := sections.FlagSet("workload")
	fs.BoolVar(&options.NodeView, "node-view", false, "Show each pod only its own node's objects, and print the role that it then needs.")
	fs.StringVarP(&options.Namespace, "namespace", "n", "", "Where workloads that name no namespace will run. The binding of --node-view needs it, and so does finding a Job that exists.")

	fs = sections.FlagSet("gateway")
	fs.StringVar(&options.Gateway, "gateway", install.DefaultName, "The NAMESPACE/NAME of the chart's Service and ConfigMap.")
	fs.StringVar(&options.Address, "address", "", "The HOST:PORT at which pods reach the gateway, or with --node-view its node view. Default: what the chart published.")
	fs.StringVar(&options.HostAddress, "host-address", "", "The same for pods on the host's network, which may start before Services work. Default: what the chart published.")
	fs.StringVar(&options.GatewayCAFile, "gateway-ca", "", "The gateway's CA, in PEM. With --cluster-ca, no cluster is needed. Default: what the chart published.")
	fs.StringVar(&options.ClusterCAFile, "cluster-ca", "", "The cluster's CA, in PEM. Default: the one that pods are given, or else the kubeconfig's.")

	fs = sections.FlagSet("connection")
	fs.StringVar(&options.Kubeconfig, "kubeconfig", "", "The cluster to ask. Default: $KUBECONFIG or ~/.kube/config.")
	fs.StringVar(&options.Context, "context", "", "The kubeconfig context to use instead of the current one.")
	addSections(cmd, sections)
	return cmd
}
