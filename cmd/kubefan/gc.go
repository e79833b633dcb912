package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	cliflag "k8s.io/component-base/cli/flag"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/cli/garbage"
	"github.com/kubefan/kubefan/internal/operator/collector"
	"github.com/kubefan/kubefan/internal/operator/collector/daemon"
)

// goGCPercent is the default of GOGC in kubefan gc. Running Go's own garbage collector more often
// costs a little CPU and saves memory, which suits a process that is mostly idle.
const goGCPercent = 30

func newGCCommand() *cobra.Command {
	var (
		options daemon.Options
		dryRun  bool
		qps     float32
		burst   int
	)
	flags, logging := newCollectorFlags(&options.Options), logsapi.NewLoggingConfiguration()
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Collect garbage by owner references, where no controller manager does",
		Long: fmt.Sprintf(`Delete the objects whose owners are gone, and finish orphan and foreground
deletions, as kube-controller-manager does.

Examples:
  %[1]s gc --kubeconfig admin.conf --leader-elect
  %[1]s gc --dry-run --ignore-resources secrets
  %[1]s gc graph -n shop`, programName()),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if qps <= 0 || burst <= 0 || options.Workers <= 0 {
				return errors.New("--kube-api-qps, --kube-api-burst and --workers must be above zero")
			}
			if err := logsapi.ValidateAndApply(logging, nil); err != nil {
				return err
			}
			if dryRun {
				klog.SetLogger(logr.Discard())
			}
			if err := flags.connect(cmd.Context()); err != nil {
				return err
			}
			options.Config.QPS, options.Config.Burst = qps, burst
			if dryRun {
				return garbage.DryRun(cmd.Context(), options.Options, cmd.OutOrStdout(), cli.NewConsole(programName(), cmd.ErrOrStderr()))
			}
			if options.LeaseNamespace == "" {
				if options.LeaseNamespace, _, err = flags.connection.ToRawKubeConfigLoader().Namespace(); err != nil {
					return fmt.Errorf("cannot use the kubeconfig: %w", err)
				}
			}
			_, _ = memlimit.Set() // take GOMEMLIMIT from the container's limit, if there is one
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(goGCPercent)
			}
			return daemon.Run(cmd.Context(), options)
		},
	}

	var sections cliflag.NamedFlagSets
	fs := sections.FlagSet("collection")
	fs.BoolVar(&dryRun, "dry-run", false, "Print what would be done now and why, change nothing, and exit.")
	fs.BoolVar(&options.DeleteNamespaces, "delete-namespaces", false, "Also empty and remove terminating namespaces.")
	fs.IntVar(&options.Workers, "workers", collector.DefaultWorkers, "How many objects of each resource to process at a time.")
	fs.Float32Var(&qps, "kube-api-qps", collector.DefaultQPS, "The limit on requests a second that read owners or write to objects. The lists made before a finalizer is removed have a separate limit of the same size.")
	fs.IntVar(&burst, "kube-api-burst", collector.DefaultBurst, "How many requests may be made at once before --kube-api-qps applies.")

	fs = sections.FlagSet("process")
	fs.BoolVar(&options.LeaderElect, "leader-elect", false, "Collect only while holding a Lease, so that several replicas can run.")
	fs.StringVar(&options.LeaseName, "leader-elect-resource-name", "kubefan-gc", "The name of the Lease.")
	fs.StringVar(&options.LeaseNamespace, "leader-elect-resource-namespace", "", "The namespace of the Lease. Default: the context's, or the pod's.")
	fs.StringVar(&options.MetricsAddress, "metrics-bind-address", "", "Serve /metrics and /livez at this HOST:PORT, over plain HTTP and to anyone. Default: not served.")

	logsapi.AddFlags(logging, sections.FlagSet("logging"))
	flags.bind(cmd, sections)
	cmd.AddCommand(newGraphCommand())
	return cmd
}

func newGraphCommand() *cobra.Command {
	var options garbage.GraphOptions
	flags := newCollectorFlags(&options.Options)
	cmd := &cobra.Command{
		Use:   "graph",
		Short: "Print which objects own which",
		Long: fmt.Sprintf(`Print every object that has an owner or a dependent, as a tree or for Graphviz.
This changes nothing in the cluster.

Examples:
  %[1]s gc graph -n shop
  %[1]s gc graph -o dot | dot -Tsvg > owners.svg`, programName()),
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			klog.SetLogger(logr.Discard())
			if err := flags.connect(cmd.Context()); err != nil {
				return err
			}
			options.Out, options.Console = cmd.OutOrStdout(), cli.NewConsole(programName(), cmd.ErrOrStderr())
			return garbage.Graph(cmd.Context(), options)
		},
	}

	var sections cliflag.NamedFlagSets
	fs := sections.FlagSet("output")
	fs.StringVarP(&options.Output, "output", "o", garbage.GraphFormats[0], "The format: tree, or dot for Graphviz.")
	fs.StringSliceVarP(&options.Namespaces, "namespace", "n", nil, "Show only the objects of these namespaces, and their owners. Default: all.")
	flags.bind(cmd, sections)
	completeFlag(cmd, "output", cobra.FixedCompletions(garbage.GraphFormats, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// collectorFlags are the flags that gc and gc graph share.
type collectorFlags struct {
	options    *collector.Options
	connection *genericclioptions.ConfigFlags
}

func newCollectorFlags(options *collector.Options) collectorFlags {
	connection := genericclioptions.NewConfigFlags(true)
	connection.Namespace, connection.CacheDir, connection.Timeout = nil, nil, nil
	return collectorFlags{options, connection}
}

func (f collectorFlags) bind(cmd *cobra.Command, sections cliflag.NamedFlagSets) {
	fs := sections.FlagSet("resource")
	fs.StringSliceVar(&f.options.IgnoreResources, "ignore-resources", nil, "Resources never to read or write, as in secrets,deployments.apps,*.example.com.")
	fs.StringSliceVar(&f.options.Resources, "resources", nil, "Ignore every resource but these. Default: all that are served.")
	f.connection.AddFlags(sections.FlagSet("connection"))
	addSections(cmd, sections)
	completeContexts(cmd, f.connection)
}

func (f collectorFlags) connect(ctx context.Context) (err error) {
	f.options.Config, err = garbage.Connect(ctx, f.connection)
	return err
}
