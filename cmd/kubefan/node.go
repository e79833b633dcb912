package main

import (
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/kubefan/kubefan/internal/serve/node"
)

// nodeGCPercent trades a little CPU for memory, which is paid on every node.
const nodeGCPercent = 30

func newNodeCommand() *cobra.Command {
	var shared servingFlags
	var options node.Options
	cmd := &cobra.Command{
		Use:   "node --node-name NAME",
		Short: "Serve one node's objects as a read-only Kubernetes API",
		Long: `Serve a node's Node and Pods from memory, through outages of the upstream. If the
kubeconfig names a kubefan gateway, serve the Secrets, ConfigMaps, volumes, claims
and service accounts that those pods refer to as well. A node's own rights suffice.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := shared.apply(cmd.Flags()); err != nil {
				return err
			}
			options.Options = shared.Options
			n, err := node.New(cmd.Context(), options)
			if err != nil {
				return err
			}
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(nodeGCPercent)
			}
			printWelcome(cmd.OutOrStdout(), "the node "+options.Name, n.URL(), n.CAFile(), "pods --all-namespaces")
			return n.Run(cmd.Context())
		},
	}

	var sections cliflag.NamedFlagSets
	fs := sections.FlagSet("node")
	fs.StringVar(&options.Name, "node-name", "", "The node whose objects to serve. Required.")
	fs.StringSliceVar(&options.Resources, "resources", nil, "The resources to serve, such as pods,configmaps. Pods and the Node are served in any case. Default: all that the upstream allows.")
	fs.StringSliceVar(&options.CachedGets, "cached-gets", nil, "Resources for which a get without a resourceVersion is answered at once if the node has the object, and so may be a moment old.")
	fs.StringVar(&options.KubeletURL, "kubelet-url", "", "The node's kubelet, as https://HOST:PORT. Adds pods/log and stats, which are fetched from it with the caller's token.")
	fs.StringVar(&options.KubeletCAFile, "kubelet-certificate-authority", "", "The authorities that vouch for the kubelet's serving certificate, in PEM. Required with --kubelet-url.")
	shared.addTo(&sections, 8444)
	addSections(cmd, sections)
	return cmd
}
