package main

import (
	"cmp"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/kubefan/kubefan/internal/kube/install"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

type serveFlags struct {
	servingFlags
	gateway      gateway.Options
	nodeViewPort int
	memoryLimit  resource.QuantityValue
}

func newServeCommand() *cobra.Command {
	f := &serveFlags{}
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

	fs := sections.FlagSet("gateway")
	fs.IntVar(&f.nodeViewPort, "node-view-port", 0, "A port that serves /views/node/self at its root, for agents that can be given only a host and port. Default: none.")
	fs.StringSliceVar(&f.gateway.CORSAllowedOrigins, "cors-allowed-origins", nil, "Other origins whose pages may use the bulk API with a token, such as https://dashboard.example.com.")
	fs.DurationVar(&f.gateway.ForwardAfter, "forward-after", gateway.DefaultForwardAfter, "How long the gateway's own reviews, fills and proofs may get no answer before reads are forwarded instead of waiting for them.")
	fs.BoolVar(&f.gateway.Profiling, "profiling", false, "Serve the gateway's own /debug/pprof/ to authorized callers.")

	fs = sections.FlagSet("mirror")
	fs.StringSliceVar(&f.gateway.Warm, "warm", nil, "Resources to mirror from the start and keep while idle, such as pods,deployments.apps,pods/json. Readiness waits for them.")
	fs.StringSliceVar(&f.gateway.CachedGets, "cached-gets", nil, "Resources for which a get without a resourceVersion may be answered from a mirror, and so be a moment old. They are kept warm.")
	fs.DurationVar(&f.gateway.IdleTimeout, "idle-timeout", gateway.DefaultIdleTimeout, "How long a mirror runs without a reader.")
	fs.DurationVar(&f.gateway.SelfCheckInterval, "self-check-interval", gateway.DefaultSelfCheckInterval, "How often each mirror is compared with the upstream.")
	fs.IntVar(&f.gateway.ComparisonBudget, "comparison-budget", gateway.DefaultComparisonBudget, "How many objects a second the gateway may list, for each mirror, to prove consistent reads fresh. A request counts for 300. Past that, such reads take up to about 2 s.")
	fs.Var(&f.memoryLimit, "memory-limit", "The memory for mirrors, journals and requests, such as 2Gi. The process takes up to twice that. A resource that does not fit is forwarded, and a request gets 429. Default: half of the cgroup's limit, or of the machine.")
	fs.Lookup("memory-limit").DefValue = ""

	fs = sections.FlagSet("in-cluster")
	in := &f.gateway.Install
	fs.StringVar(&in.Service, "service", install.DefaultName, "The NAMESPACE/NAME of the gateway's Service, and of the ConfigMap that publishes it. It is for --ca-secret and --injector.")
	fs.StringVar(&in.CA.Secret, "ca-secret", "", "Keep a CA in this Secret beside the Service, issue the serving certificate from it, and publish it in the ConfigMap. It is made if there is none.")
	fs.StringSliceVar(&in.CA.Hosts, "tls-hosts", nil, "DNS names and IP addresses for that certificate, beside those of the Service.")
	fs.StringVar(&in.CA.NodeService, "node-service", "", "Keep a certificate from that CA for this Service of kubefan node, in a Secret of its name with -tls after it.")
	fs.StringVar(&in.CA.APIService, "api-service", "", "Keep that CA in this APIService.")
	fs.StringVar(&in.Injector, "injector", "", "Serve this MutatingWebhookConfiguration, which points labelled pods at the gateway. With --ca-secret, keep the CA in it.")

	f.addTo(&sections, 8443)
	return sections
}

func (f *serveFlags) run(cmd *cobra.Command) error {
	if err := refuseZero(cmd.Flags(), "forward-after", "idle-timeout", "self-check-interval", "comparison-budget", "memory-limit"); err != nil {
		return err
	}
	if err := f.apply(cmd.Flags()); err != nil {
		return err
	}
	f.gateway.Options, f.gateway.MemoryLimit = f.Options, f.memoryLimit.Value()
	limitRuntimeMemory(cmp.Or(f.gateway.MemoryLimit, host.DefaultMemoryLimit()))
	if f.nodeViewPort != 0 {
		f.gateway.NodeViewPort = &f.nodeViewPort
	}

	g, err := gateway.New(cmd.Context(), f.gateway)
	if err != nil {
		return err
	}
	printWelcome(cmd.OutOrStdout(), f.Upstream.Host, g.URL(), g.CAFile(), "namespaces")
	return g.Run(cmd.Context())
}

// limitRuntimeMemory has Go collect garbage before the process takes twice --memory-limit.
// A limit that the container sets stands if it is lower, and GOMEMLIMIT always does.
func limitRuntimeMemory(limit int64) {
	const (
		executable = 64 << 20  // the mapped pages, which Go does not count
		least      = 128 << 20 // below which Go would do little but collect
	)
	if current := debug.SetMemoryLimit(-1); os.Getenv("GOMEMLIMIT") == "" && limit < current {
		debug.SetMemoryLimit(min(current, max(limit/10*19-executable, least)))
	}
}
