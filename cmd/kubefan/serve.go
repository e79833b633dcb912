package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // for kubeconfigs that name it
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	cliflag "k8s.io/component-base/cli/flag"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // --logging-format=json

	"github.com/kubefan/kubefan/internal/gateway"
)

type serveFlags struct {
	gateway.Options
	kubeconfig, context string
	nodeViewPort        int
	memoryLimit         resource.QuantityValue
	logging             *logsapi.LoggingConfiguration
}

func newServeCommand() *cobra.Command {
	f := &serveFlags{logging: logsapi.NewLoggingConfiguration()}
	f.Audit = genericoptions.NewAuditOptions()
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Answer Kubernetes reads from shared mirrors, and forward the rest",
		Long: `Run a gateway that speaks the Kubernetes API. Gets, lists and watches are answered
from mirrors that all callers share. Everything else is forwarded as the caller.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	sections := f.sections()
	for _, name := range sections.Order {
		cmd.Flags().AddFlagSet(sections.FlagSets[name])
	}
	cliflag.SetUsageAndHelpFunc(cmd, sections, 0)
	return cmd
}

func (f *serveFlags) sections() cliflag.NamedFlagSets {
	var sections cliflag.NamedFlagSets

	fs := sections.FlagSet("upstream")
	fs.StringVar(&f.kubeconfig, "kubeconfig", "", "The cluster, and the gateway's own identity in it. Default: $KUBECONFIG, ~/.kube/config, or the in-cluster account.")
	fs.StringVar(&f.context, "context", "", "The kubeconfig context to use instead of the current one.")

	fs = sections.FlagSet("serving")
	fs.StringVar(&f.BindAddress, "bind-address", gateway.DefaultBindAddress, "The IP address to listen on.")
	fs.IntVar(&f.SecurePort, "secure-port", 8443, "The port to listen on. 0 takes any free one.")
	fs.IntVar(&f.nodeViewPort, "node-view-port", 0, "A port that serves /views/node/self at its root, for agents that can be given only a host and port. Default: none.")
	fs.StringVar(&f.TLSCertFile, "tls-cert-file", "", "The serving certificate, in PEM. It is reloaded when it changes.")
	fs.StringVar(&f.TLSPrivateKeyFile, "tls-private-key-file", "", "The key of --tls-cert-file.")
	fs.StringVar(&f.CertDir, "cert-dir", "", "Where to keep a self-signed certificate if --tls-cert-file is not given. Default: kubefan in the user's configuration folder.")
	fs.StringVar(&f.ClientCAFile, "client-ca-file", "", "The authorities that sign client certificates. Default: the cluster's.")
	fs.StringSliceVar(&f.CORSAllowedOrigins, "cors-allowed-origins", nil, "Other origins whose pages may use the bulk API with a token, such as https://dashboard.example.com.")
	fs.DurationVar(&f.ShutdownDelay, "shutdown-delay", 0, "How long to go on serving after SIGTERM has failed readiness.")
	fs.DurationVar(&f.ShutdownGrace, "shutdown-grace", gateway.DefaultShutdownGrace, "The most time over which open watches are then ended.")
	fs.BoolVar(&f.Profiling, "profiling", false, "Serve the gateway's own /debug/pprof/ to authorized callers.")

	fs = sections.FlagSet("mirror")
	fs.StringSliceVar(&f.Warm, "warm", nil, "Resources to mirror from the start and keep while idle, such as pods,deployments.apps,pods/json. Readiness waits for them.")
	fs.StringSliceVar(&f.CachedGets, "cached-gets", nil, "Resources for which a get without a resourceVersion may be answered from a mirror, and so be a moment old. They are kept warm.")
	fs.DurationVar(&f.IdleTimeout, "idle-timeout", gateway.DefaultIdleTimeout, "How long a mirror runs without a reader.")
	fs.DurationVar(&f.SelfCheckInterval, "self-check-interval", gateway.DefaultSelfCheckInterval, "How often each mirror is compared with the upstream.")
	fs.Var(&f.memoryLimit, "memory-limit", "The memory for all mirrors and journals, such as 2Gi. A resource that does not fit is forwarded. Default: half of the cgroup's limit, or of the machine.")
	fs.Lookup("memory-limit").DefValue = ""

	fs = sections.FlagSet("access")
	fs.DurationVar(&f.ReauthorizeAfter, "reauthorize-after", gateway.DefaultReauthorizeAfter, "The age beyond which an access decision is made again before an object is sent.")
	fs.DurationVar(&f.OutageGrace, "outage-grace", gateway.DefaultOutageGrace, "How long after that a caller may still read unchanged objects while the cluster cannot be asked.")

	fs = sections.FlagSet("limit")
	fs.IntVar(&f.MaxWatchesPerCaller, "max-watches-per-caller", gateway.DefaultMaxWatchesPerCaller, "Open watches of one user, or of one pod.")
	fs.IntVar(&f.MaxListsPerCaller, "max-lists-per-caller", gateway.DefaultMaxListsPerCaller, "Concurrent lists of one user, or of one pod.")
	fs.IntVar(&f.MaxLists, "max-lists", gateway.DefaultMaxLists, "Concurrent lists in all.")
	fs.DurationVar(&f.StallTimeout, "stall-timeout", gateway.DefaultStallTimeout, "How long a client may stop reading before it is dropped.")

	f.Audit.AddFlags(sections.FlagSet("audit"))
	logsapi.AddFlags(f.logging, sections.FlagSet("logging"))
	return sections
}

func (f *serveFlags) run(cmd *cobra.Command) (err error) {
	if err := logsapi.ValidateAndApply(f.logging, nil); err != nil {
		return err
	}
	if err := refuseZero(cmd.Flags(), "idle-timeout", "self-check-interval", "reauthorize-after", "outage-grace", "stall-timeout",
		"shutdown-grace", "memory-limit", "max-watches-per-caller", "max-lists-per-caller", "max-lists"); err != nil {
		return err
	}
	f.MemoryLimit = f.memoryLimit.Value()
	if f.nodeViewPort != 0 {
		f.NodeViewPort = &f.nodeViewPort
	}
	if f.Upstream, err = f.loadKubeconfig(); err != nil {
		return err
	}
	// In a container, have the collector work harder rather than be killed.
	_, _ = memlimit.Set()

	g, err := gateway.New(cmd.Context(), f.Options)
	if err != nil {
		return err
	}
	printWelcome(cmd.OutOrStdout(), g, f.Upstream.Host)
	return g.Run(cmd.Context())
}

// refuseZero keeps a zero, which might mean none or no limit to whoever typed it,
// from silently becoming the default.
func refuseZero(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		if value := flags.Lookup(name).Value.String(); flags.Changed(name) && (value == "0" || value == time.Duration(0).String()) {
			return fmt.Errorf("--%s must be above zero", name)
		}
	}
	return nil
}

func (f *serveFlags) loadKubeconfig() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.WarnIfAllMissing = f.kubeconfig, false
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context}).ClientConfig()
	switch {
	case clientcmd.IsEmptyConfig(err) && f.kubeconfig != "":
		return nil, fmt.Errorf("the kubeconfig %s names no cluster; set its current-context or give --context", f.kubeconfig)
	case clientcmd.IsEmptyConfig(err):
		return nil, errors.New("found no cluster to serve; give --kubeconfig, or try 'kubefan demo'")
	case err != nil:
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	return config, nil
}

func printWelcome(w io.Writer, g *gateway.Gateway, upstream string) {
	_, _ = fmt.Fprintf(w, "kubefan serves %s at %s. To use it with your own credentials:\n\n  kubectl --server=%[2]s", upstream, g.URL())
	if g.CAFile() != "" {
		_, _ = fmt.Fprintf(w, " --certificate-authority=%q", g.CAFile())
	}
	_, _ = fmt.Fprint(w, " get namespaces\n\n")
}
