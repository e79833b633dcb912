package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// asAgent is set in the environment of a test binary that is to be an agent in a pod.
const asAgent = "KUBEFAN_TEST_AS_AGENT"

const bundleAnnotation = "kubefan.io/ca-bundle"

// agentManifest has no namespace, as Helm often renders one, and no rights.
const agentManifest = `apiVersion: v1
kind: ServiceAccount
metadata: {name: agent}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      serviceAccountName: agent
      containers:
      - name: agent
        image: agent
        env: [{name: ` + asAgent + `, value: "1"}]
`

// runAgent knows nothing of kubefan but one header. It prints who answered, and the pods in its namespace.
func runAgent() error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	namespace, err := os.ReadFile(accountPath + "/namespace")
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	web, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	response, err := web.Get(config.Host + "/api/v1/pods?resourceVersion=0")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the list of pods got %s", response.Status)
	}

	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	pods := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(string(namespace))).Core().V1().Pods().Informer()
	go pods.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), pods.HasSynced) {
		return ctx.Err()
	}
	fmt.Println(response.Header.Get("X-Kubefan-Source"), slices.Sorted(slices.Values(pods.GetStore().ListKeys())))
	return nil
}

func (u *user) write(name, content string) string {
	u.t.Helper()
	path := filepath.Join(u.home, name)
	must(u.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(u.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// servesInjectedAgent needs the release to be the default one.
func (r release) servesInjectedAgent(t *testing.T) {
	ns := newNamespace(t, "agent")
	ns.createPod("elsewhere", "other")
	kubectl, clusterIP := newKubectl(t), r.published(t)["clusterIP"]
	// Any account may read what inject needs.
	nobody, err := cluster.ServiceAccount(t.Context(), ns.name, "nobody")
	must(t, err)
	u := newUser(t, nobody)

	runInjected := func(flags string) (*corev1.Pod, string) {
		injected := u.run("inject " + u.write("agent.yaml", agentManifest) + flags).succeeded()
		kubectl.run("apply --server-side -n " + ns.name + " -f " + u.write("injected.yaml", injected)).succeeded()
		return r.runAgent(t, ns.name, daemonSetTemplate(t, ns.name, "agent"))
	}

	pod, got := runInjected(" --node-view -n " + ns.name)
	if want := fmt.Sprintf("%s:8445 mirror [%s/%s]\n", clusterIP, ns.name, pod.Name); got != want {
		t.Errorf("with --node-view and only the printed role, the agent printed %q, want %q", got, want)
	}
	ns.letAgentView()
	pod, got = runInjected("")
	if want := fmt.Sprintf("%s:443 mirror [%s/elsewhere %[2]s/%s]\n", clusterIP, ns.name, pod.Name); got != want {
		t.Errorf("the agent printed %q, want %q", got, want)
	}
	r.checkCertified(t, clusterIP)

	direct := cluster.Admin()
	direct.CAData = []byte(pod.Annotations[bundleAnnotation])
	client, err := kubernetes.NewForConfig(direct)
	must(t, err)
	if _, err := client.ServerVersion(); err != nil {
		t.Errorf("with the bundle, kube-apiserver is no longer trusted: %v", err)
	}
}

// runAgent runs a pod to its end. It returns the server that the pod was given, and after that what it printed.
func (r release) runAgent(t *testing.T, namespace string, template corev1.PodTemplateSpec) (*corev1.Pod, string) {
	t.Helper()
	pod := r.kubelet.run(t, namespace, template)
	must(t, pod.cmd.Wait())
	must(t, admin.CoreV1().Pods(namespace).Delete(t.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
	return pod.Pod, serverOf(pod.Pod) + " " + pod.logged(t)
}

func (n namespace) letAgentView() {
	newKubectl(n.t).run("create clusterrolebinding " + n.name + " --clusterrole=system:aggregate-to-view --serviceaccount=" + n.name + ":agent").succeeded()
}

// checkCertified checks that the gateway's certificate is valid for a host, under the published CA.
func (r release) checkCertified(t *testing.T, host string) {
	t.Helper()
	config := cluster.Anonymous()
	config.ServerName = host
	must(t, r.client(t, r.name, config).Get().AbsPath("/livez").Do(t.Context()).Error())
}

func (r release) servesAgentOfFirstRelease(t *testing.T, bundle string) {
	ns, kubectl := newNamespace(t, "released"), newKubectl(t)
	manifest, err := os.ReadFile(releasedFolder + "/agent.yaml")
	must(t, err)
	kubectl.run("create --validate=false -n " + ns.name + " -f " + kubectl.write("agent.yaml", strings.Replace(string(manifest), "BUNDLE", strconv.Quote(bundle), 1))).succeeded()
	ns.letAgentView()
	pod, got := r.runAgent(t, ns.name, daemonSetTemplate(t, ns.name, "agent"))
	if want := fmt.Sprintf("%s.%[1]s.svc:443 mirror [%s/%s]\n", r.name, ns.name, pod.Name); got != want {
		t.Errorf("the agent printed %q, want %q", got, want)
	}
}

// keepsJobs applies Jobs, whose pods kube-apiserver lets nobody change.
func keepsJobs(t *testing.T) {
	ns, u, kubectl := newNamespace(t, "jobs"), newUser(t, cluster.Admin()), newKubectl(t)
	job := func(name string) string {
		return "---\napiVersion: batch/v1\nkind: Job\nmetadata: {name: " + name + "}\nspec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}\n"
	}
	apply := func(manifests string) {
		kubectl.run("apply --server-side --validate=false -n " + ns.name + " -f " + u.write("applied.yaml", manifests)).succeeded()
	}
	apply(job("before"))
	args := "inject -n " + ns.name + " " + u.write("jobs.yaml", job("before")+job("after"))
	first := u.run(args)
	apply(first.succeeded())
	moved := u.run(args + " --address 192.0.2.1:443")
	if moved.stdout != first.stdout || strings.Count(first.stdout, "KUBERNETES_SERVICE_HOST") != 1 ||
		!strings.Contains(first.stderr, "Job before is left as it is: it exists already") || !strings.Contains(moved.stderr, "Job after keeps the address") {
		t.Errorf("inject gave %+v, and then with another address %+v", first.output, moved.output)
	}
}

// postRenders has the agent and kubefan's own workloads in one chart.
func postRenders(t *testing.T) {
	helm := newHelm(t)
	self, err := os.Executable()
	must(t, err)
	must(t, os.Symlink(self, filepath.Join(helm.home, "kubefan")))
	helm.env = append(helm.env, "PATH="+helm.home+string(os.PathListSeparator)+os.Getenv("PATH"))
	chart := filepath.Join(helm.home, "chart")
	must(t, os.CopyFS(chart, os.DirFS(chartFolder)))
	helm.write("chart/templates/agent.yaml", agentManifest)

	helm.run("plugin install " + chartsFolder + "/post-renderer").succeeded()
	rendered := helm.run("template r " + chart + " --set node.enabled=true,tls.source=cert-manager --post-renderer kubefan --post-renderer-args --address=localhost:1").succeeded()
	if strings.Count(rendered, bundleAnnotation+": ") != 1 || strings.Count(rendered, "KUBERNETES_SERVICE_HOST, value: localhost") != 1 {
		t.Errorf("more or less than the agent was injected:\n%s", rendered)
	}
}

func (r release) publishesHostAddress(t *testing.T) {
	u := newUser(t, cluster.Admin())
	args := "inject --gateway " + r.name + "/" + r.name + " " + u.write("cni.yaml", agentManifest+"      hostNetwork: true\n")
	ofCluster, ofGateway := u.write("cluster.crt", string(cluster.Admin().CAData)), u.write("gateway.crt", r.published(t)["ca.crt"])
	for flags, want := range map[string]string{
		"": "tcp://127.0.0.2:8443",
		" --cluster-ca " + ofCluster + " --gateway-ca " + ofGateway: "tcp://127.0.0.2:8443",
		" --cluster-ca " + ofCluster + " --gateway-ca " + ofCluster: ".svc:443", // the manifests are for another gateway
	} {
		got := u.run(args + flags)
		if warned := strings.Contains(got.stderr, "cni.yaml:5: DaemonSet agent uses the host's network"); !strings.Contains(got.succeeded(), want) || warned != (want == ".svc:443") {
			t.Errorf("with %q inject printed\n%s\nand said %s", flags, got.stdout, got.stderr)
		}
	}
	r.checkCertified(t, "127.0.0.2")
}

func TestInjectTakesTheCAsFromASecretAndFromWhatPodsAreGiven(t *testing.T) {
	t.Parallel()
	ns, u := newNamespace(t, "published"), newUser(t, cluster.Admin())
	args := "inject --gateway " + ns.name + "/kubefan " + u.write("agent.yaml", agentManifest)
	u.run(args).expect(1, "", "install the chart, name its ConfigMap with --gateway, or give --gateway-ca")

	proxy, err := cluster.FrontProxy()
	must(t, err)
	ofGateway, ofPods := serveTLS(t, nil).CAData, proxy.CertData // any two but the kubeconfig's
	for name, data := range map[string]map[string]string{
		"kubefan":          {"address": "kubefan.example.svc:443", "caSecret": "own"},
		"kube-root-ca.crt": {"ca.crt": string(ofPods)},
	} {
		_, err := admin.CoreV1().ConfigMaps(ns.name).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, metav1.CreateOptions{})
		must(t, err)
	}
	u.run(args).expect(1, "", `its CA is in a Secret: secrets "own" not found; give --gateway-ca`)

	_, err = admin.CoreV1().Secrets(ns.name).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "own"}, Data: map[string][]byte{"ca.crt": ofGateway},
	}, metav1.CreateOptions{})
	must(t, err)
	agent := decodeAll(t, u.run(args).succeeded())["DaemonSet/agent"]
	if got, _, _ := unstructured.NestedString(agent.Object, "spec", "template", "metadata", "annotations", bundleAnnotation); got != string(ofGateway)+string(ofPods) {
		t.Errorf("the bundle is\n%s", got)
	}
}
