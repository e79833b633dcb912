// Package install has the names that the chart, the gateway and the commands agree on: the label
// by which pods join, and the keys of the ConfigMap that says how to reach and trust the gateway.
package install

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	certutil "k8s.io/client-go/util/cert"
)

// DefaultName is the Service and ConfigMap of the release kubefan in the namespace kubefan.
const DefaultName = "kubefan/kubefan"

// ParseName reads the NAMESPACE/NAME of an install's Service and ConfigMap. flag is for the error.
func ParseName(flag, text string) (types.NamespacedName, error) {
	namespace, name, _ := strings.Cut(text, "/")
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Label(name)) > 0 {
		return types.NamespacedName{}, fmt.Errorf("%s must be NAMESPACE/NAME, such as %s, not %q", flag, DefaultName, text)
	}
	return types.NamespacedName{Namespace: namespace, Name: name}, nil
}

// ServiceHost returns the name that the cluster's DNS has for a Service.
func ServiceHost(service types.NamespacedName) string {
	return service.Name + "." + service.Namespace + ".svc"
}

// The keys of the ConfigMap, beside those of its addresses and ports.
const (
	// CAKey has the CAs that the gateway's clients should trust.
	CAKey = corev1.ServiceAccountRootCAKey
	// CASecretKey, if present, names a Secret whose CAKey has them instead.
	CASecretKey = "caSecret"
	// ExtraCAKey has CAs for a gateway that keeps its own to publish beside that.
	ExtraCAKey = "extra-ca.crt"
	// ClusterIPKey has the Service's cluster IP, once a gateway that keeps its own CA has a certificate for it.
	ClusterIPKey = "clusterIP"
	// FixedClusterIPKey, if present, stands in for that, even if it is empty. The chart sets it where the
	// gateway is given its certificate. Helm would refuse to change a key that the gateway once wrote.
	FixedClusterIPKey = "fixedClusterIP"
)

// Bundle returns the certificates in PEM, each of them once.
func Bundle(lists ...[]*x509.Certificate) (string, error) {
	var distinct []*x509.Certificate
	for _, certificate := range slices.Concat(lists...) {
		if !slices.ContainsFunc(distinct, certificate.Equal) {
			distinct = append(distinct, certificate)
		}
	}
	pem, err := certutil.EncodeCertificates(distinct...)
	return string(pem), err
}

// JoinLabel is for a namespace or a pod, and has a Mode as its value.
const JoinLabel = "kubefan.io/inject"

// A Mode says whether and how pods use the gateway.
type Mode string

// The values of JoinLabel.
const (
	WholeAPI Mode = "true"
	NodeView Mode = "node-view"
	OptedOut Mode = "false"
)
