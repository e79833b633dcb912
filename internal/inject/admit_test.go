package inject

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubefan/kubefan/internal/kube/install"
)

func publishedGateway() *Gateway {
	g := defaultGateway(types.NamespacedName{Namespace: "kubefan", Name: "kubefan"})
	g.clusterIP, g.bundle, g.excludedNamespaces = "10.96.0.7", "BOTH\nCAS\n", []string{"kube-system", "policy"}
	return &g
}

// admittedPod is one as ServiceAccount admission leaves it, on OpenShift.
func admittedPod() *corev1.Pod {
	project := func(name, file string) corev1.VolumeProjection {
		return corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: name}, Items: []corev1.KeyToPath{{Key: file, Path: file}},
		}}
	}
	mounts := []corev1.VolumeMount{{Name: "kube-api-access-x", MountPath: serviceAccountPath}}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "logging", GenerateName: "agent-"}, Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{{Name: "setup", VolumeMounts: mounts}},
		Containers:     []corev1.Container{{Name: "agent", VolumeMounts: mounts}, {Name: "tokenless"}},
		Volumes: []corev1.Volume{{Name: mounts[0].Name, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}}, project(clusterCAConfigMap, "ca.crt"), project(serviceCAConfigMap, "service-ca.crt"),
		}}}}},
	}}
}

func inNamespace(t *testing.T, mode install.Mode, pod *corev1.Pod) Pod {
	text, err := json.Marshal(pod)
	must(t, err)
	return Pod{JSON: text, Namespace: pod.Namespace, NamespaceMode: mode}
}

// admit returns the pod as it would be stored, and checks that admitting it again changes nothing.
func admit(t *testing.T, g *Gateway, mode install.Mode, pod *corev1.Pod, policies ...networkingv1.NetworkPolicy) (*corev1.Pod, result) {
	t.Helper()
	once := func(pod *corev1.Pod) (*corev1.Pod, result) {
		a, err := g.Admit(inNamespace(t, mode, pod), policies)
		if must(t, err); a.JSON != nil {
			pod = &corev1.Pod{}
			must(t, json.Unmarshal(a.JSON, pod))
		}
		return pod, result{warnings: a.Warnings}
	}
	stored, r := once(pod)
	if again, _ := once(stored); !cmp.Equal(stored, again) {
		t.Errorf("a second admission changed it: %s", cmp.Diff(stored, again))
	}
	return stored, r
}

func TestAdmissionChangesOnlyTheAddressAndTheCA(t *testing.T) {
	pod := admittedPod()
	pod.Spec.DNSPolicy = corev1.DNSNone // the cluster IP needs none
	got, r := admit(t, publishedGateway(), install.WholeAPI, pod)
	r.expectWarnings(t)

	want := pod.DeepCopy()
	want.Annotations = map[string]string{bundleAnnotation: "BOTH\nCAS\n"}
	want.Spec.Volumes[0].Projected.Sources[1] = bundleFile
	for _, v := range serviceVariables(address{"10.96.0.7", "443"}) {
		want.Spec.Containers[0].Env = append(want.Spec.Containers[0].Env, corev1.EnvVar{Name: v.Name, Value: v.Value})
	}
	want.Spec.InitContainers[0].Env = want.Spec.Containers[0].Env
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAPodsLabelWinsButForAnOptOut(t *testing.T) {
	for _, c := range []struct {
		namespace, pod install.Mode
		want           string
	}{
		{"true", "", "10.96.0.7:443"}, {"node-view", "", "10.96.0.7:8445"}, {"node-view", "true", "10.96.0.7:443"}, {"", "node-view", "10.96.0.7:8445"},
		{"true", "false", ":"}, {"false", "true", ":"}, {"", "", ":"},
	} {
		pod := admittedPod()
		pod.Labels = map[string]string{install.JoinLabel: string(c.pod)}
		got, _ := admit(t, publishedGateway(), c.namespace, pod)
		reason, err := publishedGateway().Bypass(inNamespace(t, c.namespace, got))
		if must(t, err); serverOf(got.Spec.Containers[0]) != c.want || reason != "" {
			t.Errorf("with %+v the pod got %s, and is said to bypass the gateway: %q", c, serverOf(got.Spec.Containers[0]), reason)
		}
	}
}

func TestAPodStaysInItsNodesView(t *testing.T) {
	confined, _ := admit(t, publishedGateway(), install.NodeView, admittedPod())
	if got, _ := admit(t, publishedGateway(), install.WholeAPI, confined); !cmp.Equal(got, confined) {
		t.Errorf("its namespace's label changed it: %s", cmp.Diff(confined, got))
	}
}

func TestSomePodsAreNeverTouched(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*corev1.Pod)
		reason string // both the warning and what top shows
	}{
		"the chart's own":   {change: func(p *corev1.Pod) { p.Annotations = map[string]string{install.JoinLabel: "false"} }},
		"another gateway":   {change: func(p *corev1.Pod) { p.Spec.Containers[0].Command = []string{"kubefan", "serve"} }},
		"one with no token": {change: func(p *corev1.Pod) { p.Spec.InitContainers, p.Spec.Containers = nil, p.Spec.Containers[1:] }},
		"in kube-system":    {func(p *corev1.Pod) { p.Namespace = "kube-system" }, "may need the pods of kube-system"},
		"excluded":          {func(p *corev1.Pod) { p.Namespace = "policy" }, "the chart excludes its namespace"},
		"a network plugin":  {func(p *corev1.Pod) { p.Spec.HostNetwork = true }, "may need a pod on the host's network"},
		"a static pod":      {func(p *corev1.Pod) { p.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "x"} }, "static pod"},
		"a misspelt label":  {func(p *corev1.Pod) { p.Labels = map[string]string{install.JoinLabel: "disabled"} }, "must be true, node-view or false"},
	} {
		t.Run(name, func(t *testing.T) {
			pod := admittedPod()
			c.change(pod)
			got, r := admit(t, publishedGateway(), install.WholeAPI, pod)
			reason, err := publishedGateway().Bypass(inNamespace(t, install.WholeAPI, got))
			if must(t, err); got != pod || !strings.Contains(reason, c.reason) || (reason == "") != (c.reason == "") {
				t.Errorf("it is said to bypass the gateway as %q, and changed by %s", reason, cmp.Diff(pod, got))
			}
			if c.reason != "" {
				r.expectWarnings(t, c.reason)
			}
		})
	}
}

func TestAPodOnTheHostsNetworkJoinsAGatewayThatIsThereToo(t *testing.T) {
	g, pod := publishedGateway(), admittedPod()
	g.wholeAPI.host, pod.Spec.HostNetwork = address{"192.0.2.1", "8443"}, true
	if got, _ := admit(t, g, install.WholeAPI, pod); serverOf(got.Spec.Containers[0]) != "192.0.2.1:8443" {
		t.Errorf("it got %s", serverOf(got.Spec.Containers[0]))
	}
}

func TestAPodThatWouldBeWorseOffKeepsKubeAPIServerAndSaysWhy(t *testing.T) {
	fence := networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: "fence"}, Spec: networkingv1.NetworkPolicySpec{PolicyTypes: []networkingv1.PolicyType{"Egress"}}}
	byName, ownResolver, full := publishedGateway(), admittedPod(), admittedPod()
	byName.clusterIP, ownResolver.Spec.DNSPolicy = "", corev1.DNSNone
	large := publishedGateway()
	large.bundle, full.Annotations = strings.Repeat("x", 10<<10), map[string]string{"a": strings.Repeat("x", 250<<10)}

	for reason, c := range map[string]struct {
		gateway  *Gateway
		pod      *corev1.Pod
		policies []networkingv1.NetworkPolicy
	}{
		"the NetworkPolicy fence must allow": {publishedGateway(), admittedPod(), []networkingv1.NetworkPolicy{fence}},
		"it cannot resolve":                  {byName, ownResolver, nil},
		"no room for the CAs":                {large, full, nil},
	} {
		got, r := admit(t, c.gateway, install.WholeAPI, c.pod, c.policies...)
		r.expectWarnings(t, reason)
		shown, err := c.gateway.Bypass(inNamespace(t, install.WholeAPI, got))
		if must(t, err); !cmp.Equal(got.Spec, c.pod.Spec) || !strings.Contains(shown, reason) {
			t.Errorf("it is said to bypass the gateway as %q, and changed by %s", shown, cmp.Diff(c.pod.Spec, got.Spec))
		}
	}
}
