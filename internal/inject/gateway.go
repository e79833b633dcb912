package inject

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"net"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
)

// A Gateway has what a pod needs in order to connect: addresses, and the CAs to trust. It never changes.
type Gateway struct {
	// Name is that of its Service and ConfigMap.
	Name types.NamespacedName
	// CAs verify the gateway's certificate.
	CAs []*x509.Certificate

	wholeAPI, nodeView entryPoint
	clusterIP          string // empty unless the gateway's certificate is valid for it
	bundle             string // the gateway's CAs and the cluster's, in PEM
	lacksServiceCA     bool   // the cluster is known not to be OpenShift

	// excludedNamespaces are those that the webhook is not called for. It is nil if the webhook is off.
	excludedNamespaces []string

	// What a NetworkPolicy can select it by. podLabels is nil if it is on the host's network.
	podLabels, namespaceLabels labels.Set
}

// An entryPoint is one of the gateway's ports: the one for the whole API, or for node views.
type entryPoint struct {
	service address
	host    address // needs neither a Service nor the cluster's DNS; zero if there is none
	podPort corev1.ContainerPort
}

func (g *Gateway) entry(nodeView bool) *entryPoint {
	if nodeView {
		return &g.nodeView
	}
	return &g.wholeAPI
}

// A target is what one workload is given.
type target struct {
	server    address
	bundle    string
	serviceCA bool // whether a new volume is to have OpenShift's service-ca.crt
}

// targetFor prefers the cluster IP, which needs no DNS, to the Service's name. A pod that may have
// to start before Services work gets the host address, if there is one.
func (g *Gateway) targetFor(pod *podSpec, nodeView bool) target {
	entry := g.entry(nodeView)
	server := address{cmp.Or(g.clusterIP, entry.service.host), entry.service.port}
	if entry.host != (address{}) && (pod.HostNetwork || pod.DNSPolicy == nodeDNSPolicy) {
		server = entry.host
	}
	return target{server, g.bundle, !g.lacksServiceCA}
}

// serves reports whether an address is one of those of an entry point.
func (g *Gateway) serves(a address, nodeView bool) bool {
	entry := g.entry(nodeView)
	return a.host != "" && (a == entry.service || a == entry.host || a == address{g.clusterIP, entry.service.port})
}

type address struct{ host, port string }

// parseAddress takes HOST:PORT, or the same as a URL. from names its origin, for the error.
func parseAddress(from, text string) (address, error) {
	host, port, err := net.SplitHostPort(strings.TrimSuffix(strings.TrimPrefix(text, "https://"), "/"))
	number, _ := strconv.Atoi(port)
	isHost := net.ParseIP(host) != nil || len(validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimSuffix(host, ".")))) == 0
	if err != nil || !isHost || len(validation.IsValidPortNum(number)) > 0 {
		return address{}, fmt.Errorf("%s must be HOST:PORT, such as kubefan.kubefan.svc:443, not %q", from, text)
	}
	return address{host, strconv.Itoa(number)}, nil
}

// isService reports whether only the cluster's DNS can resolve the host.
func (a address) isService() bool { return strings.Contains(a.host+".", ".svc.") }

func (a address) isName() bool { return net.ParseIP(a.host) == nil }

func (a address) String() string { return net.JoinHostPort(a.host, a.port) }
