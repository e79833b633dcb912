package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/pflag"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // for kubeconfigs that name it
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	cliflag "k8s.io/component-base/cli/flag"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // --logging-format=json

	"github.com/kubefan/kubefan/internal/serve/host"
)

// servingFlags are the flags that serve and node share.
type servingFlags struct {
	host.Options
	kubeconfig, context string
	logging             *logsapi.LoggingConfiguration
}

func (f *servingFlags) addTo(sections *cliflag.NamedFlagSets, port int) {
	fs := sections.FlagSet("upstream")
	fs.StringVar(&f.kubeconfig, "kubeconfig", "", "The cluster, and kubefan's own identity in it. Default: $KUBECONFIG, ~/.kube/config, or the in-cluster account.")
	fs.StringVar(&f.context, "context", "", "The kubeconfig context to use instead of the current one.")

	fs = sections.FlagSet("serving")
	fs.StringVar(&f.BindAddress, "bind-address", host.DefaultBindAddress, "The IP address to listen on.")
	fs.IntVar(&f.SecurePort, "secure-port", port, "The port to listen on. 0 takes any free one.")
	fs.StringVar(&f.TLSCertFile, "tls-cert-file", "", "The serving certificate, in PEM. It is reloaded when it changes.")
	fs.StringVar(&f.TLSPrivateKeyFile, "tls-private-key-file", "", "The key of --tls-cert-file.")
	fs.StringVar(&f.CertDir, "cert-dir", "", "Where to keep a self-signed certificate if --tls-cert-file is not given. Default: kubefan in the user's configuration folder.")
	fs.StringVar(&f.ClientCAFile, "client-ca-file", "", "The authorities that sign client certificates. Default: the cluster's.")
	fs.DurationVar(&f.ShutdownDelay, "shutdown-delay", 0, "How long to go on serving after SIGTERM has failed readiness.")
	fs.DurationVar(&f.ShutdownGrace, "shutdown-grace", host.DefaultShutdownGrace, "The most time over which open watches are then ended.")

	fs = sections.FlagSet("access")
	fs.DurationVar(&f.ReauthorizeAfter, "reauthorize-after", host.DefaultReauthorizeAfter, "The age beyond which an access decision is made again before an object is sent.")
	fs.DurationVar(&f.OutageGrace, "outage-grace", host.DefaultOutageGrace, "How long after that a caller may still read unchanged objects while the cluster cannot be asked.")

	fs = sections.FlagSet("limit")
	fs.IntVar(&f.MaxWatchesPerCaller, "max-watches-per-caller", host.DefaultMaxWatchesPerCaller, "Open watches of one user, or of one pod.")
	fs.IntVar(&f.MaxListsPerCaller, "max-lists-per-caller", host.DefaultMaxListsPerCaller, "Concurrent lists of one user, or of one pod.")
	fs.IntVar(&f.MaxLists, "max-lists", host.DefaultMaxLists, "Concurrent lists in all.")
	fs.DurationVar(&f.StallTimeout, "stall-timeout", host.DefaultStallTimeout, "How long a client may stop reading before it is dropped.")

	f.Audit, f.logging = genericoptions.NewAuditOptions(), logsapi.NewLoggingConfiguration()
	f.Audit.AddFlags(sections.FlagSet("audit"))
	logsapi.AddFlags(f.logging, sections.FlagSet("logging"))
}

// apply sets up the process, and loads the kubeconfig.
func (f *servingFlags) apply(flags *pflag.FlagSet) (err error) {
	if err := logsapi.ValidateAndApply(f.logging, nil); err != nil {
		return err
	}
	if err := refuseZero(flags, "reauthorize-after", "outage-grace", "stall-timeout", "shutdown-grace",
		"max-watches-per-caller", "max-lists-per-caller", "max-lists"); err != nil {
		return err
	}
	// Take GOMEMLIMIT from the container's limit, so that Go frees memory before the process is killed.
	_, _ = memlimit.Set()
	f.Upstream, err = f.loadKubeconfig()
	return err
}

// refuseZero fails if the user set one of the flags to zero. The options would take that for their
// default, while the user probably meant none or no limit.
func refuseZero(flags *pflag.FlagSet, names ...string) error {
	for _, name := range names {
		if value := flags.Lookup(name).Value.String(); flags.Changed(name) && (value == "0" || value == time.Duration(0).String()) {
			return fmt.Errorf("--%s must be above zero", name)
		}
	}
	return nil
}

func (f *servingFlags) loadKubeconfig() (*rest.Config, error) {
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

func printWelcome(w io.Writer, what, url, caFile, resource string) {
	_, _ = fmt.Fprintf(w, "kubefan serves %s at %s. To use it with your own credentials:\n\n  kubectl --server=%[2]s", what, url)
	if caFile != "" {
		_, _ = fmt.Fprintf(w, " --certificate-authority=%q", caFile)
	}
	_, _ = fmt.Fprintf(w, " get %s\n\n", resource)
}
