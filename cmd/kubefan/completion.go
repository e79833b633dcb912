package main

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/cli/get"
	"github.com/kubefan/kubefan/internal/kube/viewpath"
)

// completerName is the name under which kubectl runs this binary to complete the arguments of kubectl fan.
const completerName = "kubectl_complete-fan"

// completionTimeout is how long a shell waits for the cluster.
const completionTimeout = 5 * time.Second

// arguments returns the command line. Run under completerName, the binary is being asked to
// complete that line, so cobra's command for completion goes in front.
func arguments() []string {
	if binaryName() == completerName {
		return append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...)
	}
	return os.Args[1:]
}

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, complete))
}

func completeViews(cmd *cobra.Command) {
	kinds := []string{viewpath.Mine, viewpath.Namespaces, viewpath.Node}
	completeFlag(cmd, "view", cobra.FixedCompletions(kinds, cobra.ShellCompDirectiveNoFileComp|cobra.ShellCompDirectiveNoSpace))
}

// completeContexts completes --context with the names in the kubeconfig.
func completeContexts(cmd *cobra.Command, connection *genericclioptions.ConfigFlags) {
	completeFlag(cmd, "context", func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		kubeconfig, err := connection.ToRawKubeConfigLoader().RawConfig()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		lacksPrefix := func(name string) bool { return !strings.HasPrefix(name, typed) }
		return slices.DeleteFunc(slices.Sorted(maps.Keys(kubeconfig.Contexts)), lacksPrefix), cobra.ShellCompDirectiveNoFileComp
	})
}

// completeFromCluster offers kinds, objects and namespaces to get or watch.
func completeFromCluster(cmd *cobra.Command, options *get.Options) {
	withCluster := func(complete func(context.Context, get.Options, string) []string) cobra.CompletionFunc {
		return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			klog.SetLogger(logr.Discard())
			ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
			defer cancel()
			options.Args = args
			return complete(ctx, *options, typed), cobra.ShellCompDirectiveNoFileComp
		}
	}
	cmd.ValidArgsFunction = withCluster(get.CompleteArgument)
	completeFlag(cmd, "namespace", withCluster(get.CompleteNamespace))
}
