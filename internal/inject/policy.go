package inject

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	sigsyaml "sigs.k8s.io/yaml"
)

var dnsPort = corev1.ContainerPort{Name: "dns", ContainerPort: 53, Protocol: corev1.ProtocolUDP}

// findPolicies returns the NetworkPolicies among the documents.
func findPolicies(documents []*document) (policies []networkingv1.NetworkPolicy, err error) {
	for _, d := range documents {
		if d.apiVersion != networkingv1.SchemeGroupVersion.String() || d.kind != "NetworkPolicy" {
			continue
		}
		var policy networkingv1.NetworkPolicy
		if err := sigsyaml.Unmarshal([]byte(d.text), &policy); err != nil {
			return nil, d.errorAt(d.root.YNode().Line, "this is not a valid NetworkPolicy: %v", err)
		}
		policies = append(policies, policy)
	}
	return policies, nil
}

// blockedBy says which policies keep a workload's pods from the gateway and what to allow, or
// returns "". Policies add up: pods that some restrict may do what any of those allows.
func (g *Gateway) blockedBy(policies []networkingv1.NetworkPolicy, w *workload, namespace string, nodeView bool) string {
	if w.pod.HostNetwork {
		return ""
	}
	var names []string
	var rules []networkingv1.NetworkPolicyEgressRule
	for _, p := range policies {
		restricts := slices.Contains(p.Spec.PolicyTypes, networkingv1.PolicyTypeEgress) || len(p.Spec.PolicyTypes) == 0 && len(p.Spec.Egress) > 0
		if restricts && mayBeSameNamespace(p.Namespace, namespace) && selects(&p.Spec.PodSelector, w.podLabels()) {
			names, rules = append(names, p.Name), append(rules, p.Spec.Egress...)
		}
	}
	port := g.entry(nodeView).podPort // a policy sees a connection after the Service has been resolved to a pod
	var missing string
	switch {
	case len(names) == 0:
		return ""
	case !slices.ContainsFunc(rules, func(r networkingv1.NetworkPolicyEgressRule) bool {
		return allowsPort(r, port) && g.isAmong(r.To, namespace)
	}):
		missing = fmt.Sprintf("port %d of the gateway's pods in the namespace %s", port.ContainerPort, g.Name.Namespace)
	case g.targetFor(w.pod, nodeView).server.isName() && !slices.ContainsFunc(rules, func(r networkingv1.NetworkPolicyEgressRule) bool { return allowsPort(r, dnsPort) }):
		missing = "DNS, which it needs unless you " + clusterIPHint
	default:
		return ""
	}
	return fmt.Sprintf("the NetworkPolicy %s must allow egress to %s", strings.Join(names, " or "), missing)
}

func allowsPort(rule networkingv1.NetworkPolicyEgressRule, port corev1.ContainerPort) bool {
	return len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, func(p networkingv1.NetworkPolicyPort) bool {
		switch {
		case ptr.Deref(p.Protocol, corev1.ProtocolTCP) != port.Protocol:
			return false
		case p.Port == nil:
			return true
		case p.Port.Type == intstr.String:
			return p.Port.StrVal == port.Name
		}
		return p.Port.IntVal <= port.ContainerPort && port.ContainerPort <= ptr.Deref(p.EndPort, p.Port.IntVal)
	})
}

// isAmong reports whether the peers of a rule in that namespace include the gateway's pods. Their
// addresses change, so a block of addresses counts only if it has them all.
func (g *Gateway) isAmong(peers []networkingv1.NetworkPolicyPeer, namespace string) bool {
	return len(peers) == 0 || slices.ContainsFunc(peers, func(p networkingv1.NetworkPolicyPeer) bool {
		switch {
		case p.IPBlock != nil:
			return strings.HasSuffix(p.IPBlock.CIDR, "/0") && !slices.ContainsFunc(p.IPBlock.Except, mayHoldPods)
		case g.podLabels == nil, p.PodSelector != nil && !selects(p.PodSelector, g.podLabels):
			return false
		case p.NamespaceSelector == nil:
			return namespace == g.Name.Namespace
		}
		return selects(p.NamespaceSelector, g.namespaceLabels)
	})
}

// mayHoldPods is false for the link-local addresses that policies often exclude.
func mayHoldPods(cidr string) bool {
	prefix, err := netip.ParsePrefix(cidr)
	return err != nil || !prefix.Addr().IsLinkLocalUnicast()
}

func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(set)
}
