package inject

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// A gateway has what a workload needs in order to connect: an address, and the CAs to trust.
type gateway struct {
	address     address
	hostAddress address // needs neither a Service nor the cluster's DNS; zero if there is none
	bundle      string  // the gateway's CA and the cluster's, in PEM
}

// serverFor returns the address to give a pod. It is the host address, if there is one, for a pod
// that may have to start before Services or the cluster's DNS work.
func (g *gateway) serverFor(pod *podSpec) address {
	if g.hostAddress != (address{}) && (pod.HostNetwork || pod.DNSPolicy == nodeDNSPolicy) {
		return g.hostAddress
	}
	return g.address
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
