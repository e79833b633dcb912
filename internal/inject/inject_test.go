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
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

var update = flag.Bool("update", false, "rewrite testdata/agent.injected.yaml")

func TestCommentsOrderAndOtherDocumentsAreKept(t *testing.T) {
	o := offline(t)
	o.Files, o.NodeView = []string{"testdata/agent.yaml"}, true
	r := run(t, o, "")
	r.expectWarnings(t, "testdata/agent.yaml:7: DaemonSet agent is confined to its node only if the account logging/agent has no other")

	bundle := authorityPEM()[0].certificate + authorityPEM()[1].certificate
	got := strings.Replace(r.text, strings.ReplaceAll(strings.TrimSpace(bundle), "\n", "\n          "), "BOTH CAS", 1)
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
		all, got := objects(t, r.text), lastPod(t, r.text)
		bundle, _, _ := unstructured.NestedString(all[0].Object, slices.Concat(templatePath(w[0], w[1]), []string{"metadata", "annotations", bundleAnnotation})...)
		if len(all) != 1 || serverOf(got.Containers[0]) != defaultServer || !cmp.Equal(got.Volumes[0].Projected.Sources[1], bundleFile) ||
			bundle != authorityPEM()[0].certificate+authorityPEM()[1].certificate {
			t.Errorf("a %s became\n%s", w[1], r.text)
		}
	}
}

func TestARoleIsAppliedAndKeptWithItsWorkload(t *testing.T) {
	const metadata = `name: p, namespace: a, labels: {app: p, kubefan.io/inject: node-view}, ` +
		`annotations: {argocd.argoproj.io/sync-wave: "-1", helm.sh/resource-policy: keep, other: x}`
	all := objects(t, run(t, offline(t), strings.Replace(pod(oneContainer), "name: p", metadata, 1)).text)
	if len(all) != 3 {
		t.Fatalf("printed %d objects, want a role, its binding and the pod", len(all))
	}
	for _, object := range all[:2] {
		want := map[string]string{"argocd.argoproj.io/sync-wave": "-1", "helm.sh/resource-policy": "keep"}
		if !cmp.Equal(object.GetAnnotations(), want) || object.GetLabels()["app"] != "p" {
			t.Errorf("the %s has the annotations %v and the labels %v", object.GetKind(), object.GetAnnotations(), object.GetLabels())
		}
	}
}

func TestSomeWorkloadsAreLeftAsTheyAre(t *testing.T) {
	mounting := func(path string) string {
		return pod("containers: [{name: c, volumeMounts: [{name: own, mountPath: "+path+"}]}]", "volumes: [{name: own, emptyDir: {}}]")
	}
	const none, account = "found no workload", "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: default}\nautomountServiceAccountToken: false\n"
	for name, c := range map[string]struct{ input, warning string }{
		"opted out":                       {annotated(`kubefan.io/inject: "false"`), none},
		"opted out by label":              {strings.Replace(annotated(`kubefan.io/inject: "false"`), "annotations", "labels", 1), none},
		"a Helm hook":                     {annotated("helm.sh/hook: pre-install"), none},
		"an Argo CD hook":                 {annotated("argocd.argoproj.io/hook: PreSync"), none},
		"a gateway":                       {pod("containers: [{name: c, image: example.test/kubefan:1, args: [serve]}]"), none},
		"a renamed gateway":               {pod("containers: [{name: c, image: i, command: [/kubefan, serve]}]"), none},
		"a custom list":                   {"apiVersion: example.test/v1\nkind: AllowList\nitems: [a,   b]\n", none},
		"no token":                        {pod("automountServiceAccountToken: false", oneContainer), "has no token"},
		"no token by its account":         {pod(oneContainer) + "---\n" + account, "has no token"},
		"its own mount":                   {mounting(serviceAccountPath + "/"), "its container c mounts own"},
		"its own file":                    {mounting("/run/secrets/kubernetes.io/serviceaccount/token"), "its container c mounts own"},
		"the node's DNS":                  {pod("dnsPolicy: Default", oneContainer), "cannot resolve kubefan.kubefan.svc"},
		"a resolver of its own":           {pod("dnsPolicy: None", "dnsConfig: {nameservers: [192.0.2.1]}", oneContainer), "with dnsPolicy None it cannot resolve kubefan.kubefan.svc; use the Service's cluster IP, by --address"},
		"too few dots":                    {pod("dnsConfig: {options: [{name: ndots, value: '1'}]}", oneContainer), "with ndots 1 it cannot resolve"},
		"a proxy with unknown exceptions": {pod("containers: [{name: c, env: [{name: https_proxy, value: p}]}]"), "may send kubefan.kubefan.svc to its HTTPS_PROXY"},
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
	if len(got.Volumes) != 1 || sources[0].ServiceAccountToken.Audience != "a" || !cmp.Equal(sources[1], bundleFile) || serverOf(got.Containers[0]) != defaultServer {
		t.Errorf("the pod became %v", &got)
	}
	if diff := cmp.Diff(corev1.Container{Name: "untrusted"}, got.Containers[1]); diff != "" {
		t.Errorf("the container with no token changed: %s", diff)
	}
}

func TestAllTheServicesVariablesAgreeAndComeFirst(t *testing.T) {
	o := offline(t)
	o.Address = "[fd00::7]:8445"
	r := run(t, o, pod("containers:", "- name: c", "  env:",
		"  - {name: URL, value: 'https://$(KUBERNETES_SERVICE_HOST)'}",
		"  - {name: KUBERNETES_SERVICE_PORT, value: '6443'}",
		"  - {name: KUBERNETES_SERVICE_HOST, value: first}",
		"  - {name: KUBERNETES_SERVICE_HOST, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}"))
	r.expectWarnings(t, "had another KUBERNETES_SERVICE_HOST in its container c")
	want := []corev1.EnvVar{
		{Name: hostVariable, Value: "fd00::7"}, {Name: portVariable, Value: "8445"}, {Name: "KUBERNETES_SERVICE_PORT_HTTPS", Value: "8445"},
		{Name: "KUBERNETES_PORT", Value: "tcp://[fd00::7]:8445"}, {Name: "KUBERNETES_PORT_443_TCP", Value: "tcp://[fd00::7]:8445"},
		{Name: "KUBERNETES_PORT_443_TCP_ADDR", Value: "fd00::7"}, {Name: "KUBERNETES_PORT_443_TCP_PORT", Value: "8445"},
		{Name: "URL", Value: "https://$(KUBERNETES_SERVICE_HOST)"},
	}
	if diff := cmp.Diff(want, lastPod(t, r.text).Containers[0].Env); diff != "" {
		t.Error(diff)
	}
}

func TestABundleInAConfigMapMovesIntoThePod(t *testing.T) {
	got := lastPod(t, run(t, offline(t), pod(
		"containers: [{name: c, volumeMounts: [{name: "+volumeName+", mountPath: "+serviceAccountPath+"}]}]",
		"volumes:",
		"- name: "+volumeName,
		"  projected: {sources: [{serviceAccountToken: {path: token}}, {configMap: {name: p-pod-kubefan-ca, items: [{key: ca.crt, path: ca.crt}]}}]}",
	)).text)
	if sources := got.Volumes[0].Projected.Sources; len(sources) != 2 || !cmp.Equal(sources[1], bundleFile) {
		t.Errorf("the volume became %v", sources)
	}
}

func TestWhatCannotBeRedirectedIsNamed(t *testing.T) {
	const custom = "---\napiVersion: example.test/v1\nkind: Fleet\nmetadata: {name: f}\nspec: {groups: [{pod: {" + oneContainer + "}}]}\n"
	const definition = "---\napiVersion: example.test/v1\nkind: Schema\nspec: {properties: {containers: {type: array}}, containers: [a]}\n"
	with := func(fields string) string { return pod("containers: [{name: c, " + fields + "}]") }
	for input, want := range map[string][]string{
		with("args: [--kubeconfig=/k]"):                                                                          {"has --kubeconfig in its container c, and what uses that is not redirected; remove it"},
		with("command: [sh, -c, 'agent --k8s-kubeconfig-path /k']"):                                              {"has --k8s-kubeconfig-path in"},
		with("env: [{name: KUBECONFIG, value: /k}]"):                                                             {"has KUBECONFIG in"},
		with("env: [{name: A, value: 'https://kubernetes.default.svc'}]"):                                        {"has kubernetes.default in"},
		with("args: [--kubeconfig=, --kubeconfig, --verbose]"):                                                   nil,
		pod(oneContainer) + custom:                                                                               {"standard input:7: Fleet f is left as it is: this command does not know where that kind keeps its pods; give the chart injector.enabled"},
		pod(oneContainer) + definition:                                                                           nil,
		"apiVersion: batch/v1\nkind: Job\nmetadata: {name: j}\nspec: {template: {spec: {" + oneContainer + "}}}": {"Job j cannot be changed if it exists already"},
	} {
		run(t, offline(t), input).expectWarnings(t, want...)
	}
}

func TestTheGatewayIsNotSentToAProxy(t *testing.T) {
	for _, c := range []struct{ address, before, after string }{
		{"10.96.0.7:443", "10.96.0.0/12", "10.96.0.0/12"},
		{"10.96.0.7:443", "10.96.0.1", "10.96.0.1,10.96.0.7"},
		{"", "10.96.0.0/12", "10.96.0.0/12,kubefan.kubefan.svc"},
		{"", "localhost, .svc", "localhost, .svc"},
	} {
		o := offline(t)
		o.Address = c.address
		r := run(t, o, pod("containers: [{name: c, env: [{name: HTTPS_PROXY, value: p}, {name: no_proxy, value: '"+c.before+"'}]}]"))
		r.expectWarnings(t)
		if got := variableOf(lastPod(t, r.text).Containers[0], "no_proxy"); got != c.after {
			t.Errorf("with --address=%q, %q became %q", c.address, c.before, got)
		}
	}
}

func TestAPolicyThatBlocksTheGatewayIsNamed(t *testing.T) {
	const inItsNamespace = "namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kubefan}}"
	policy := func(spec string) string {
		return "---\napiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: fence}\nspec: {" + spec + "}\n"
	}
	o := offline(t)
	o.Address = "10.96.0.7:443"
	for spec, blocks := range map[string]bool{
		"egress: [{ports: [{port: 443}, {port: 6443}]}]":   false,
		"egress: [{ports: [{port: 6000, endPort: 7000}]}]": false,
		"egress: [{ports: [{port: api}]}]":                 false,
		"egress: [{to: [{" + inItsNamespace + "}]}]":       false,
		"egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0}}]}]":   false,
		"ingress: []": false,
		"policyTypes: [Egress], podSelector: {matchLabels: {a: b}}": false,
		"policyTypes: [Egress]":                                                          true,
		"egress: [{ports: [{port: 443}]}]":                                               true,
		"egress: [{ports: [{port: 6443, protocol: UDP}]}]":                               true,
		"egress: [{to: [{ipBlock: {cidr: 10.0.0.1/32}}]}]":                               true,
		"egress: [{to: [{podSelector: {}}]}]":                                            true,
		"egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8]}}]}]":           true,
		"egress: [{to: [{" + inItsNamespace + ", podSelector: {matchLabels: {a: b}}}]}]": true,
	} {
		warnings := run(t, o, pod(oneContainer)+policy(spec)).warnings
		if named := strings.Contains(fmt.Sprint(warnings), "NetworkPolicy fence must allow egress to port 6443"); named != blocks {
			t.Errorf("with %s it warned %q", spec, warnings)
		}
	}
	run(t, o, pod(oneContainer)+policy("policyTypes: [Egress]")+policy("egress: [{}]")).expectWarnings(t)

	usual := pod(oneContainer) + policy("egress: [{ports: [{port: 6443}]}]")
	run(t, offline(t), usual).expectWarnings(t, "must allow egress to DNS")
	o.NodeView, o.Namespace = true, "a"
	run(t, o, usual).expectWarnings(t, "must allow egress to port 8445", "is confined")
}

func TestAHostAddressIsOnlyForPodsThatNeedIt(t *testing.T) {
	o := offline(t)
	o.HostAddress = "192.0.2.1:8443"
	for input, want := range map[string]string{pod(oneContainer): defaultServer, pod("hostNetwork: true", oneContainer): o.HostAddress} {
		if r := run(t, o, input); serverOf(lastPod(t, r.text).Containers[0]) != want || len(r.warnings) > 0 {
			t.Errorf("warned %q and printed\n%s", r.warnings, r.text)
		}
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
		"found no cluster":                 func(o *Options) { o.GatewayCAFile = "" },
	} {
		o := offline(t)
		change(&o)
		if r, err := try(t, o, pod(oneContainer)); err == nil || !strings.Contains(err.Error(), cause) || r.text != "" {
			t.Errorf("failed with %q after %d bytes, want only %q", err, len(r.text), cause)
		}
	}
}
