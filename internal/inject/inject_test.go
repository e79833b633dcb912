package inject

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

var update = flag.Bool("update", false, "rewrite testdata/agent.injected.yaml")

func TestCommentsOrderAndOtherDocumentsAreKept(t *testing.T) {
	o := offline(t)
	o.Files, o.NodeView = []string{"testdata/agent.yaml"}, true
	r := run(t, o, "")
	r.expectWarnings(t, "testdata/agent.yaml:7: DaemonSet agent is confined to its node only if the account logging/agent has no other")

	bundle := authorityPEM()[0].certificate + authorityPEM()[1].certificate
	got := strings.Replace(r.text, strings.ReplaceAll(strings.TrimSpace(bundle), "\n", "\n    "), "BOTH CAS", 1)
	if *update {
		must(t, os.WriteFile("testdata/agent.injected.yaml", []byte(got), 0o600))
	}
	if diff := cmp.Diff(readFile(t, "testdata/agent.injected.yaml"), got); diff != "" {
		t.Error(diff)
	}
}

func TestEveryKindOfWorkloadIsPointed(t *testing.T) {
	const spec = "{" + oneContainer + "}"
	const template = "{template: {spec: " + spec + "}}"
	for _, w := range [][3]string{
		{"v1", "Pod", spec}, {"v1", "ReplicationController", template},
		{"apps/v1", "DaemonSet", template}, {"apps/v1", "Deployment", template},
		{"apps/v1", "ReplicaSet", template}, {"apps/v1", "StatefulSet", template},
		{"batch/v1", "Job", template}, {"batch/v1", "CronJob", "{jobTemplate: {spec: " + template + "}}"},
	} {
		r := run(t, offline(t), fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {generateName: w-}\nspec: %s\n", w[0], w[1], w[2]))
		r.expectWarnings(t)
		got, bundle := lastPod(t, r.text), objects(t, r.text)[0]
		if serverOf(got.Containers[0]) != defaultServer || got.Volumes[0].Projected.Sources[1].ConfigMap.Name != bundle.GetName() {
			t.Errorf("a %s became\n%s", w[1], r.text)
		}
	}
}

func TestEachWorkloadGetsABundleInItsNamespace(t *testing.T) {
	long := strings.Repeat("x", 252)
	var input string
	for _, metadata := range []string{"name: p, namespace: a", "name: p, namespace: b", "name: p", "name: " + long + "1", "name: " + long + "2"} {
		input += "---\n" + strings.Replace(pod(oneContainer), "name: p", metadata, 1)
	}
	all := objects(t, run(t, offline(t), input).text)
	if len(all) != 10 {
		t.Fatalf("printed %d objects, want a bundle for each of 5 pods", len(all))
	}
	for pair := range slices.Chunk(all, 2) {
		if bundle := pair[0]; bundle.GetNamespace() != pair[1].GetNamespace() || len(validation.IsDNS1123Subdomain(bundle.GetName())) > 0 {
			t.Errorf("a pod in %q got the bundle %s/%s", pair[1].GetNamespace(), bundle.GetNamespace(), bundle.GetName())
		}
	}
}

func TestWhatAWorkloadNeedsIsInItsSyncWave(t *testing.T) {
	o := offline(t)
	o.NodeView, o.Namespace = true, "a"
	for _, object := range objects(t, run(t, o, annotated(syncWaveAnnotation+`: "-1"`)).text) {
		if wave := object.GetAnnotations()[syncWaveAnnotation]; wave != "-1" {
			t.Errorf("the %s is in the wave %q", object.GetKind(), wave)
		}
	}
}

func TestSomeWorkloadsAreLeftAsTheyAre(t *testing.T) {
	mounting := func(path string) string {
		return pod("containers: [{name: c, volumeMounts: [{name: own, mountPath: "+path+"}]}]", "volumes: [{name: own, emptyDir: {}}]")
	}
	const none, account = "found no workload", "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: default}\nautomountServiceAccountToken: false\n"
	for name, c := range map[string]struct{ input, warning string }{
		"opted out":               {annotated(`kubefan.io/inject: "false"`), none},
		"a Helm hook":             {annotated("helm.sh/hook: pre-install"), none},
		"an Argo CD hook":         {annotated("argocd.argoproj.io/hook: PreSync"), none},
		"a gateway":               {pod("containers: [{name: c, image: example.test/kubefan:1, args: [serve]}]"), none},
		"a renamed gateway":       {pod("containers: [{name: c, image: i, command: [/kubefan, serve]}]"), none},
		"another group":           {strings.Replace(pod(oneContainer), "v1", "example.test/v1", 1), none},
		"a custom list":           {"apiVersion: example.test/v1\nkind: AllowList\nitems: [a,   b]\n", none},
		"no token":                {pod("automountServiceAccountToken: false", oneContainer), "has no token"},
		"no token by its account": {pod(oneContainer) + "---\n" + account, "has no token"},
		"its own mount":           {mounting(serviceAccountPath + "/"), "keeps its container c as it is: it mounts own"},
		"its own file":            {mounting("/run/secrets/kubernetes.io/serviceaccount/token"), "keeps its container c"},
		"the node's DNS":          {pod("dnsPolicy: Default", oneContainer), "cannot resolve kubefan.kubefan.svc"},
	} {
		t.Run(name, func(t *testing.T) {
			r := run(t, offline(t), c.input)
			r.expectWarnings(t, c.warning)
			if r.text != c.input {
				t.Errorf("it became\n%s", r.text)
			}
		})
	}
}

func TestAPodsOwnProjectionGetsOnlyTheBundle(t *testing.T) {
	got := lastPod(t, run(t, offline(t), pod(
		"automountServiceAccountToken: false",
		"containers:",
		"- {name: trusted, volumeMounts: [{name: own, mountPath: "+serviceAccountPath+"}]}",
		"- {name: untrusted}",
		"volumes:",
		"- name: own",
		"  projected: {sources: [{serviceAccountToken: {path: token, audience: a}}, {configMap: {name: kube-root-ca.crt}}]}",
	)).text)
	sources := got.Volumes[0].Projected.Sources
	if len(got.Volumes) != 1 || sources[0].ServiceAccountToken.Audience != "a" || sources[1].ConfigMap.Name != "p-pod-kubefan-ca" || serverOf(got.Containers[0]) != defaultServer {
		t.Errorf("the pod became %v", &got)
	}
	if diff := cmp.Diff(corev1.Container{Name: "untrusted"}, got.Containers[1]); diff != "" {
		t.Errorf("the container with no token changed: %s", diff)
	}
}

func TestAnotherServerIsReplaced(t *testing.T) {
	r := run(t, offline(t), pod("containers:", "- name: c", "  env:",
		"  - {name: KUBERNETES_SERVICE_HOST, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}",
		"  - {name: KUBERNETES_SERVICE_PORT, value: '6443'}"))
	r.expectWarnings(t, "had another KUBERNETES_SERVICE_HOST in its container c")
	want := []corev1.EnvVar{{Name: hostVariable, Value: "kubefan.kubefan.svc"}, {Name: portVariable, Value: "443"}}
	if diff := cmp.Diff(want, lastPod(t, r.text).Containers[0].Env); diff != "" {
		t.Error(diff)
	}
}

func TestASecondRunTakesUpANewGateway(t *testing.T) {
	first := run(t, offline(t), pod(oneContainer)).text
	o := offline(t)
	o.Address, o.GatewayCAFile = "https://[::1]:8443", o.ClusterCAFile
	if diff := cmp.Diff(run(t, o, pod(oneContainer)).text, run(t, o, first).text); diff != "" {
		t.Error(diff)
	}
}

func TestHostNetworkIsWarnedOfAndCanResolveTheGateway(t *testing.T) {
	for address, want := range map[string]corev1.DNSPolicy{"": corev1.DNSClusterFirstWithHostNet, "127.0.0.1:8443": ""} {
		o := offline(t)
		o.Address = address
		r := run(t, o, pod("hostNetwork: true", oneContainer))
		r.expectWarnings(t, "standard input:1: Pod p uses the host's network")
		if got := lastPod(t, r.text).DNSPolicy; got != want {
			t.Errorf("with --address=%q the dnsPolicy is %q, want %q", address, got, want)
		}
	}
}

func TestAliasesDoNotSpreadAChange(t *testing.T) {
	o := offline(t)
	aliased := pod("initContainers:", "- &base {name: a, image: i, env: &env [{name: A, value: b}]}",
		"containers:", "- {<<: *base, name: b}", "- {name: c, env: *env}")
	plain := pod("initContainers:", "- {name: a, image: i, env: [{name: A, value: b}]}",
		"containers:", "- {name: b, image: i, env: [{name: A, value: b}]}", "- {name: c, env: [{name: A, value: b}]}")
	if diff := cmp.Diff(objects(t, run(t, o, plain).text), objects(t, run(t, o, aliased).text)); diff != "" {
		t.Error(diff)
	}
}

func TestAKeyBesideACAIsNotPrinted(t *testing.T) {
	o := offline(t)
	want := run(t, o, pod(oneContainer)).text
	pair := authorityPEM()[0]
	o.GatewayCAFile = writeFile(t, "tls.pem", "\uFEFF"+strings.ReplaceAll(pair.certificate+pair.key, "\n", "\r\n"))
	if diff := cmp.Diff(want, run(t, o, pod(oneContainer)).text); diff != "" {
		t.Error(diff)
	}
}

func TestAWrongOptionIsNamed(t *testing.T) {
	for cause, change := range map[string]func(*Options){
		"Pod p has no namespace":           func(o *Options) { o.NodeView = true },
		`--namespace "A" is not`:           func(o *Options) { o.Namespace = "A" },
		"--gateway must be NAMESPACE/NAME": func(o *Options) { o.Gateway = "kubefan" },
		"--address must be HOST:PORT":      func(o *Options) { o.Address = "kubefan.kubefan.svc" },
		"--cluster-ca: open absent":        func(o *Options) { o.ClusterCAFile = "absent" },
		"holds no valid certificate":       func(o *Options) { o.GatewayCAFile = "testdata/agent.yaml" },
		"testdata: is a directory":         func(o *Options) { o.Files = []string{"-", "testdata"} },
		"found no cluster": func(o *Options) {
			t.Setenv(hostVariable, "")
			o.GatewayCAFile, o.Kubeconfig = "", writeFile(t, "empty", "")
		},
	} {
		o := offline(t)
		change(&o)
		if r, err := try(t, o, pod(oneContainer)); err == nil || !strings.Contains(err.Error(), cause) || r.text != "" {
			t.Errorf("failed with %q after %d bytes, want only %q", err, len(r.text), cause)
		}
	}
}
