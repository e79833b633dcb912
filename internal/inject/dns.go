package inject

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const clusterIPHint = "use the Service's cluster IP, by --address or the chart's service.clusterIP"

type dnsConfig struct {
	Searches []string
	Options  []struct{ Name, Value string }
}

// checkResolves returns a skipError if the server is a Service that the pod's resolver may not find.
func (p *podSpec) checkResolves(server address) error {
	if !server.isService() {
		return nil
	}
	// What a kubelet writes for the cluster's DNS, or else a resolver's default.
	ndots := 5
	if p.DNSPolicy == corev1.DNSNone {
		ndots = 1
	}
	for _, option := range p.DNSConfig.Options {
		if number, err := strconv.Atoi(option.Value); option.Name == "ndots" && err == nil {
			ndots = number
		}
	}
	searchesServices := slices.ContainsFunc(p.DNSConfig.Searches, func(domain string) bool { return strings.HasPrefix(domain, "svc.") })

	var cause string
	switch {
	case p.DNSPolicy == nodeDNSPolicy, p.DNSPolicy == corev1.DNSNone && !searchesServices:
		cause = "dnsPolicy " + string(p.DNSPolicy)
	case strings.HasSuffix(server.host, ".svc") && strings.Count(server.host, ".") >= ndots:
		cause = fmt.Sprint("ndots ", ndots) // musl then tries no search domain, and this name needs one
	default:
		return nil
	}
	return skipError(fmt.Sprintf("with %s it cannot resolve %s; %s", cause, server.host, clusterIPHint))
}
