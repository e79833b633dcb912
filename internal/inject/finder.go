package inject

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubefan/kubefan/internal/kube/install"
)

const (
	requestTimeout = 15 * time.Second
	offlineHint    = "or give --gateway-ca and --cluster-ca to work without a cluster"
)

// A cluster is where the chart is installed.
type cluster struct {
	kubernetes.Interface
	config    *rest.Config
	namespace string // the kubeconfig's
}

// A gatewayFinder asks the cluster for whatever the options do not say about the gateway.
type gatewayFinder struct {
	options Options
	given   entryPoint // by --address and --host-address

	// These are the defaults, or zero, until they are known.
	cluster   *cluster
	gateway   Gateway
	clusterCA authorities
}

// Find returns the gateway that a chart has published. name is its NAMESPACE/NAME, and client must
// be one for config. If caFile is not empty, it stands in for the published CAs.
func Find(ctx context.Context, client kubernetes.Interface, config *rest.Config, name, caFile string) (*Gateway, error) {
	f, err := newGatewayFinder(Options{Gateway: name, GatewayCAFile: caFile})
	if err != nil {
		return nil, err
	}
	f.cluster = &cluster{Interface: client, config: config}
	return f.find(ctx, nil)
}

// newGatewayFinder checks the options and reads the files that they name. It does not contact the cluster.
func newGatewayFinder(o Options) (*gatewayFinder, error) {
	name, err := install.ParseName("--gateway", cmp.Or(o.Gateway, install.DefaultName))
	if err != nil {
		return nil, err
	}
	f := &gatewayFinder{options: o, gateway: defaultGateway(name)}
	if o.Address != "" {
		if f.given.service, err = parseAddress("--address", o.Address); err != nil {
			return nil, err
		}
	}
	if o.HostAddress != "" {
		if f.given.host, err = parseAddress("--host-address", o.HostAddress); err != nil {
			return nil, err
		}
	}
	if f.gateway.CAs, err = readAuthorities("--gateway-ca", o.GatewayCAFile); err != nil {
		return nil, err
	}
	f.clusterCA, err = readAuthorities("--cluster-ca", o.ClusterCAFile)
	return f, err
}

// find needs a cluster only if the options left out a CA.
func (f *gatewayFinder) find(ctx context.Context, workloads []*workload) (_ *Gateway, err error) {
	if f.gateway.CAs == nil || f.clusterCA == nil {
		if err := f.askCluster(ctx); err != nil {
			return nil, err
		}
	} else if f.options.Address == "" && slices.ContainsFunc(workloads, f.needsPublishedAddress) {
		f.tryCluster(ctx)
	}

	g := &f.gateway
	entry := g.entry(f.options.NodeView)
	if f.options.Address != "" {
		entry.service, entry.host, g.clusterIP = f.given.service, address{}, ""
	}
	entry.host = cmp.Or(f.given.host, entry.host)
	g.bundle, err = install.Bundle(g.CAs, f.clusterCA)
	return g, err
}

// needsPublishedAddress reports whether the Service's name, which is all that is known with no
// cluster, may be the wrong address for a workload.
func (f *gatewayFinder) needsPublishedAddress(w *workload) bool {
	return f.options.HostAddress == "" && w.pod.HostNetwork || w.pod.checkResolves(f.gateway.wholeAPI.service) != nil
}

// tryCluster takes the published addresses, if there is a cluster and its gateway has a CA that the
// options gave. Otherwise the kubeconfig is for another cluster than the manifests are. A workload
// that is then without its address gets a warning of its own.
func (f *gatewayFinder) tryCluster(ctx context.Context) {
	other := &gatewayFinder{options: f.options, gateway: defaultGateway(f.gateway.Name), clusterCA: f.clusterCA}
	isGiven := func(c *x509.Certificate) bool { return slices.ContainsFunc(f.gateway.CAs, c.Equal) }
	if other.askCluster(ctx) == nil && slices.ContainsFunc(other.gateway.CAs, isGiven) {
		other.gateway.CAs = f.gateway.CAs
		f.gateway, f.cluster = other.gateway, other.cluster
	}
}

func (f *gatewayFinder) askCluster(ctx context.Context) (err error) {
	if f.cluster == nil {
		if f.cluster, err = connect(f.options); err != nil {
			return err
		}
	}
	if f.gateway.CAs == nil || f.options.Address == "" {
		if err := f.gateway.readPublished(ctx, f.cluster); err != nil {
			return fmt.Errorf("cannot find the gateway %s at %s: %w", f.gateway.Name, f.cluster.config.Host, err)
		}
	}
	if f.clusterCA == nil {
		if err := f.readClusterCA(ctx); err != nil {
			return fmt.Errorf("cannot find the cluster's CA: %w; give --cluster-ca", err)
		}
	}
	return nil
}

func connect(o Options) (*cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.WarnIfAllMissing = o.Kubeconfig, false
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: o.Context})
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("found no cluster to ask for the gateway; give --kubeconfig, " + offlineHint)
	} else if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	config.Timeout = requestTimeout
	c := &cluster{config: config}
	if c.namespace, _, err = loader.Namespace(); err == nil {
		c.Interface, err = kubernetes.NewForConfig(config)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	return c, nil
}

// readClusterCA prefers the ConfigMap from which pods get the CA. The kubeconfig's CA is only the
// fallback, since it may be that of a proxy.
func (f *gatewayFinder) readClusterCA(ctx context.Context) error {
	root, err := f.cluster.CoreV1().ConfigMaps(f.gateway.Name.Namespace).Get(ctx, clusterCAConfigMap, metav1.GetOptions{})
	switch {
	case err == nil:
		f.clusterCA, err = parseAuthorities("the ConfigMap "+clusterCAConfigMap, root.Data[install.CAKey])
	case apierrors.IsNotFound(err):
		config := rest.CopyConfig(f.cluster.config)
		if err = rest.LoadTLSFiles(config); err == nil {
			f.clusterCA, err = parseAuthorities("the kubeconfig", string(config.CAData))
		}
	}
	return err
}
