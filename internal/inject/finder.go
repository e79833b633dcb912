package inject

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// DefaultGateway is the Service and ConfigMap of the release kubefan in the namespace kubefan.
const DefaultGateway = "kubefan/kubefan"

const (
	requestTimeout = 15 * time.Second
	offlineHint    = "or give --gateway-ca and --cluster-ca to work without a cluster"
)

// An entryPoint is one of the gateway's ports: the one for the whole API, or for node views.
type entryPoint struct {
	addressKey, hostAddressKey string // the keys of its addresses in the chart's ConfigMap
	defaultPort                string // the Service's port, for when no cluster is asked
}

var (
	wholeAPIEntry = entryPoint{"address", "hostAddress", "443"}
	nodeViewEntry = entryPoint{"nodeViewAddress", "hostNodeViewAddress", "8445"}
)

// A gatewayFinder asks the cluster for whatever the options do not say about the gateway.
type gatewayFinder struct {
	options         Options
	namespace, name string
	entry           entryPoint

	// These are zero until they are known.
	gateway              gateway
	gatewayCA, clusterCA authorities
}

// newGatewayFinder checks the options and reads the files that they name. It does not contact the cluster.
func newGatewayFinder(o Options) (f *gatewayFinder, err error) {
	f = &gatewayFinder{options: o, entry: wholeAPIEntry}
	if o.NodeView {
		f.entry = nodeViewEntry
	}
	f.namespace, f.name, _ = strings.Cut(cmp.Or(o.Gateway, DefaultGateway), "/")
	if len(validation.IsDNS1123Label(f.namespace))+len(validation.IsDNS1123Label(f.name)) > 0 {
		return nil, fmt.Errorf("--gateway must be NAMESPACE/NAME, such as %s, not %q", DefaultGateway, o.Gateway)
	}
	if o.Address != "" {
		if f.gateway.address, err = parseAddress("--address", o.Address); err != nil {
			return nil, err
		}
	}
	if f.gatewayCA, err = readAuthorities("--gateway-ca", o.GatewayCAFile); err != nil {
		return nil, err
	}
	f.clusterCA, err = readAuthorities("--cluster-ca", o.ClusterCAFile)
	return f, err
}

// find contacts the cluster only if the options left out a CA.
func (f *gatewayFinder) find(ctx context.Context) (_ *gateway, err error) {
	if f.gatewayCA == nil || f.clusterCA == nil {
		if err := f.askCluster(ctx); err != nil {
			return nil, err
		}
	}
	f.gateway.address = cmp.Or(f.gateway.address, address{f.name + "." + f.namespace + ".svc", f.entry.defaultPort})
	f.gateway.bundle, err = newBundle(f.gatewayCA, f.clusterCA)
	return &f.gateway, err
}

func (f *gatewayFinder) askCluster(ctx context.Context) error {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.WarnIfAllMissing = f.options.Kubeconfig, false
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.options.Context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return errors.New("found no cluster to ask for the gateway; give --kubeconfig, " + offlineHint)
	} else if err != nil {
		return fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	config.Timeout = requestTimeout
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("cannot use the kubeconfig: %w", err)
	}

	if f.gatewayCA == nil || f.options.Address == "" {
		if err := f.readChartConfigMap(ctx, client); err != nil {
			return fmt.Errorf("cannot find the gateway %s/%s at %s: %w", f.namespace, f.name, config.Host, err)
		}
	}
	if f.clusterCA == nil {
		if err := f.readClusterCA(ctx, client, config); err != nil {
			return fmt.Errorf("cannot find the cluster's CA: %w; give --cluster-ca", err)
		}
	}
	return nil
}

func (f *gatewayFinder) readChartConfigMap(ctx context.Context, client corev1client.CoreV1Interface) error {
	published, err := client.ConfigMaps(f.namespace).Get(ctx, f.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return fmt.Errorf("%w; install the chart, name its ConfigMap with --gateway, %s", err, offlineHint)
	} else if err != nil {
		return fmt.Errorf("%w; check the kubeconfig, %s", err, offlineHint)
	}
	data, keys := published.Data, f.entry
	if f.options.Address == "" {
		if f.gateway.address, err = parseAddress("its ConfigMap's "+keys.addressKey, data[keys.addressKey]); err != nil {
			return err
		}
		if text := data[keys.hostAddressKey]; text != "" {
			if f.gateway.hostAddress, err = parseAddress("its ConfigMap's "+keys.hostAddressKey, text); err != nil {
				return err
			}
		}
	}
	if f.gatewayCA != nil {
		return nil
	}

	// The chart cannot know a CA that cert-manager has yet to make, so it may name a Secret.
	from, pem := "its ConfigMap's "+caKey, data[caKey]
	if name := data["caSecret"]; name != "" {
		secret, err := client.Secrets(f.namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("its CA is in a Secret: %w; give --gateway-ca", err)
		}
		from, pem = fmt.Sprintf("the %s of its Secret %s", caKey, name), string(secret.Data[caKey])
	}
	if f.gatewayCA, err = parseAuthorities(from, pem); err != nil {
		return fmt.Errorf("%w; give --gateway-ca", err)
	}
	return nil
}

// readClusterCA prefers the ConfigMap from which pods get the CA. The kubeconfig's CA is only the
// fallback, since it may be that of a proxy.
func (f *gatewayFinder) readClusterCA(ctx context.Context, client corev1client.CoreV1Interface, config *rest.Config) error {
	root, err := client.ConfigMaps(f.namespace).Get(ctx, clusterCAConfigMap, metav1.GetOptions{})
	switch {
	case err == nil:
		f.clusterCA, err = parseAuthorities("the ConfigMap "+clusterCAConfigMap, root.Data[caKey])
	case apierrors.IsNotFound(err):
		if err = rest.LoadTLSFiles(config); err == nil {
			f.clusterCA, err = parseAuthorities("the kubeconfig", string(config.CAData))
		}
	}
	return err
}
