package inject

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubefan/kubefan/internal/kube/install"
)

// defaultGateway returns all but the CAs of a chart that was installed with its default values.
func defaultGateway(name types.NamespacedName) Gateway {
	host := install.ServiceHost(name)
	port := func(name string, number int32) corev1.ContainerPort {
		return corev1.ContainerPort{Name: name, ContainerPort: number, Protocol: corev1.ProtocolTCP}
	}
	return Gateway{
		Name:            name,
		wholeAPI:        entryPoint{service: address{host, "443"}, podPort: port("api", 6443)},
		nodeView:        entryPoint{service: address{host, "8445"}, podPort: port("node-view", 8445)},
		podLabels:       labels.Set{"app.kubernetes.io/name": "kubefan", "app.kubernetes.io/instance": name.Name, "app.kubernetes.io/component": "gateway"},
		namespaceLabels: labels.Set{corev1.LabelMetadataName: name.Namespace},
	}
}

// readPublished replaces the defaults with what the chart's ConfigMap says. It keeps CAs that it has.
func (g *Gateway) readPublished(ctx context.Context, c *cluster) error {
	configMaps := c.CoreV1().ConfigMaps(g.Name.Namespace)
	published, err := configMaps.Get(ctx, g.Name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return fmt.Errorf("%w; install the chart, name its ConfigMap with --gateway, %s", err, offlineHint)
	} else if err != nil {
		return fmt.Errorf("%w; check the kubeconfig, %s", err, offlineHint)
	}
	if err := g.parsePublished(published.Data); err != nil {
		return err
	}
	_, err = configMaps.Get(ctx, serviceCAConfigMap, metav1.GetOptions{})
	g.lacksServiceCA = apierrors.IsNotFound(err)
	if namespace, err := c.CoreV1().Namespaces().Get(ctx, g.Name.Namespace, metav1.GetOptions{}); err == nil {
		g.namespaceLabels = namespace.Labels
	}
	if g.CAs != nil {
		return nil
	}

	// The chart cannot know a CA that cert-manager has yet to make, so it may name a Secret.
	from, pem := "its ConfigMap's "+install.CAKey, published.Data[install.CAKey]
	if name := published.Data[install.CASecretKey]; name != "" {
		secret, err := c.CoreV1().Secrets(g.Name.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("its CA is in a Secret: %w; give --gateway-ca", err)
		}
		from, pem = fmt.Sprintf("the %s of its Secret %s", install.CAKey, name), string(secret.Data[install.CAKey])
	} else if pem == "" {
		return errors.New("it has not published its CA yet; wait until one of its pods is ready")
	}
	if g.CAs, err = parseAuthorities(from, pem); err != nil {
		return fmt.Errorf("%w; give --gateway-ca", err)
	}
	return nil
}

func (g *Gateway) parsePublished(data map[string]string) (err error) {
	for key, into := range map[string]*address{
		"address": &g.wholeAPI.service, "hostAddress": &g.wholeAPI.host, "nodeViewAddress": &g.nodeView.service, "hostNodeViewAddress": &g.nodeView.host,
	} {
		if text := data[key]; text != "" {
			if *into, err = parseAddress("its ConfigMap's "+key, text); err != nil {
				return err
			}
		}
	}
	g.clusterIP = data[install.ClusterIPKey]
	if fixed, ok := data[install.FixedClusterIPKey]; ok {
		g.clusterIP = fixed
	}
	if g.clusterIP != "" && net.ParseIP(g.clusterIP) == nil {
		return fmt.Errorf("its ConfigMap has the cluster IP %q, which is not an IP address", g.clusterIP)
	}
	for key, into := range map[string]*int32{"podPort": &g.wholeAPI.podPort.ContainerPort, "nodeViewPodPort": &g.nodeView.podPort.ContainerPort} {
		if number, err := strconv.ParseUint(data[key], 10, 16); err == nil {
			*into = int32(number)
		}
	}
	if _, ok := data["podLabels"]; ok {
		g.podLabels = nil // or the defaults would be merged in
	}
	for key, into := range map[string]any{"podLabels": &g.podLabels, "excludedNamespaces": &g.excludedNamespaces} {
		if text, ok := data[key]; ok {
			if err := json.Unmarshal([]byte(text), into); err != nil {
				return fmt.Errorf("its ConfigMap's %s: %w", key, err)
			}
		}
	}
	return nil
}
