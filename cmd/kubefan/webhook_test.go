package main

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
)

// agentPod has the volume that ServiceAccount admission would add, which the sandbox leaves off.
func agentPod(name string, labels map[string]string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: corev1.PodSpec{
		ServiceAccountName: "agent",
		Containers: []corev1.Container{{
			Name: "agent", Image: "agent", Env: []corev1.EnvVar{{Name: asAgent, Value: "1"}}, VolumeMounts: []corev1.VolumeMount{{Name: "kube-api-access-x", MountPath: accountPath}},
		}},
		Volumes: []corev1.Volume{{Name: "kube-api-access-x", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}},
			{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"}}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{{Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.namespace"}}}}},
		}}}}},
	}}
}

func joining(mode string) map[string]string { return map[string]string{"kubefan.io/inject": mode} }

// label sets the namespace's label, or for "" takes it off.
func (n namespace) label(mode string) {
	n.t.Helper()
	apply := corev1apply.Namespace(n.name)
	if mode != "" {
		apply.WithLabels(joining(mode))
	}
	_, err := admin.CoreV1().Namespaces().Apply(n.t.Context(), apply, asTest)
	must(n.t, err)
}

// admit creates a pod, and returns it with admission's warnings.
func (n namespace) admit(pod *corev1.Pod, dryRun ...string) (*corev1.Pod, string) {
	n.t.Helper()
	result := admin.CoreV1().RESTClient().Post().Namespace(n.name).Resource("pods").
		VersionedParams(&metav1.CreateOptions{DryRun: dryRun}, metav1.ParameterCodec).WarningHandler(rest.NoWarnings{}).Body(pod).Do(n.t.Context())
	admitted := &corev1.Pod{}
	must(n.t, result.Into(admitted))
	var warnings string
	for _, w := range result.Warnings() {
		warnings += w.Text + "\n"
	}
	return admitted, warnings
}

// awaitServer waits until a pod with these labels would be given the server, and returns its warnings.
func (n namespace) awaitServer(labels map[string]string, server string) (warnings string) {
	n.t.Helper()
	var pod *corev1.Pod
	defer func() {
		if pod != nil && serverOf(pod) != server {
			n.t.Logf("a pod with the labels %v gets %s and the warnings %q, want %s", labels, serverOf(pod), warnings, server)
		}
	}()
	eventually(n.t, func() bool {
		pod, warnings = n.admit(agentPod("probe", labels), metav1.DryRunAll)
		return serverOf(pod) == server
	})
	return warnings
}

// routeWebhooksTo does kube-proxy's work for kube-apiserver, whose calls would go to the Service.
func (r release) routeWebhooksTo(t *testing.T, address string) {
	configurations := admin.AdmissionregistrationV1().MutatingWebhookConfigurations()
	must(t, retry.RetryOnConflict(retry.DefaultRetry, func() error {
		configuration, err := configurations.Get(t.Context(), r.name, metav1.GetOptions{})
		must(t, err)
		for i := range configuration.Webhooks {
			client := &configuration.Webhooks[i].ClientConfig
			client.URL, client.Service = new("https://"+address+*client.Service.Path), nil
		}
		_, err = configurations.Update(t.Context(), configuration, metav1.UpdateOptions{})
		return err
	}))
}

func (r release) admitsLabelledPods(t *testing.T, gateway *runningPod) {
	r.routeWebhooksTo(t, gateway.addresses["api"])
	const direct = ":"
	ns, clusterIP := newNamespace(t, "labelled"), r.published(t)["clusterIP"]
	wholeAPI, nodeView := clusterIP+":443", clusterIP+":8445"
	_, err := cluster.ServiceAccount(t.Context(), ns.name, "agent")
	must(t, err)

	ns.awaitServer(joining("true"), wholeAPI)
	ns.awaitServer(nil, direct)
	ns.label("node-view")
	_, advice, found := strings.Cut(ns.awaitServer(nil, nodeView), "lacks the role for its node's view; run: kubectl ")
	if !found {
		t.Fatal("nothing said that the account lacks its role")
	}
	newKubectl(t).run(advice).succeeded()
	agent := agentPod("", nil)
	if pod, got := r.runAgent(t, ns.name, corev1.PodTemplateSpec{Spec: agent.Spec}); got != fmt.Sprintf("%s mirror [%s/%s]\n", nodeView, ns.name, pod.Name) {
		t.Errorf("with the advice followed, the agent printed %q", got)
	}
	eventually(t, func() bool { return ns.awaitServer(nil, nodeView) == "" })
	ns.awaitServer(joining("false"), direct)

	ns.label("enabled")
	if warnings := ns.awaitServer(nil, direct); !strings.Contains(warnings, "must be true, node-view or false") {
		t.Errorf("a misspelt label gave the warnings %q", warnings)
	}
	ns.label("false")
	ns.awaitServer(joining("true"), direct)
	ns.label("true")
	ns.awaitServer(nil, wholeAPI)
	ns.label("")
	ns.awaitServer(nil, direct)

	fenced := newNamespace(t, "fenced")
	_, err = admin.NetworkingV1().NetworkPolicies(fenced.name).Create(t.Context(), &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Name: "fence"},
		Spec:       networkingv1.NetworkPolicySpec{Egress: []networkingv1.NetworkPolicyEgressRule{{Ports: []networkingv1.NetworkPolicyPort{{Port: new(intstr.FromInt32(6443))}}}}},
	}, metav1.CreateOptions{})
	must(t, err)
	eventually(t, func() bool {
		return strings.Contains(fenced.awaitServer(joining("node-view"), direct), "NetworkPolicy fence must allow egress to port 8445")
	})
	fenced.awaitServer(joining("true"), wholeAPI)
}
