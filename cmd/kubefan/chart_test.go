package main

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/yaml"

	"github.com/kubefan/kubefan/internal/kube/status"
)

// TestTheChartRuns installs the chart with Helm, and runs its pods with their own arguments and accounts.
func TestTheChartRuns(t *testing.T) {
	t.Parallel()
	k := newKubelet(t)
	t.Run("on the pod network", func(t *testing.T) {
		t.Parallel()
		r := newRelease(t, k, "kubefan", "restricted")
		values := "injector.enabled=true,node.enabled=true,node.followRBAC=true,node.cachedGets={pods},impersonation.enabled=true,mirror.cachedGets={pods/json}," +
			"node.kubelet.url=https://$(NODE_IP):10250 --set-file node.kubelet.ca=" + newUser(t, cluster.Admin()).write("ca.crt", string(cluster.Admin().CAData))
		r.upgrade(t, chartFolder, values)
		gateway := r.startGateway(t)
		if problems := r.gatewayProblems(t, gateway); len(problems) > 0 {
			t.Errorf("the gateway has too few rights:\n%s", strings.Join(problems, "\n"))
		}
		t.Run("Secrets are forwarded", func(t *testing.T) {
			if got := sourceOf(t, r.client(t, r.name, cluster.Admin()), "/api/v1/secrets"); got != "upstream" {
				t.Errorf("they came from: %s", got)
			}
		})
		t.Run("callers with a certificate are forwarded", r.forwardsCertificates)
		t.Run("the node serves what it is granted", r.runsNode)
		t.Run("an injected agent reads from mirrors", r.servesInjectedAgent)
		t.Run("an upgrade leaves what the gateway wrote", func(t *testing.T) { r.keepsPublishedCA(t, values) })
		t.Run("a Job that exists can be applied again", keepsJobs)
		t.Run("a labelled pod joins", func(t *testing.T) { r.admitsLabelledPods(t, gateway) })
		t.Run("top finds the install", func(t *testing.T) { r.isFoundByTop(t, gateway) })
		t.Run("Helm runs inject as a post-renderer", postRenders)
	})
	t.Run("on the host network after an upgrade from the first release", func(t *testing.T) {
		t.Parallel()
		upstream, err := url.Parse(cluster.Admin().Host)
		must(t, err)
		values := "mirror.secrets=true,hostNetwork.enabled=true,hostNetwork.upstream=" + upstream.Host
		r := newRelease(t, k, "kubefan-host", "privileged")
		r.upgrade(t, releasedFolder+"/chart", values)
		ca, trusted := secretData(t, r.name, r.name+"-ca"), r.published(t)["ca.crt"]
		r.upgrade(t, chartFolder, values+",hostNetwork.address=127.0.0.2")
		want := []corev1.EnvVar{{Name: "KUBERNETES_SERVICE_HOST", Value: upstream.Hostname()}, {Name: "KUBERNETES_SERVICE_PORT", Value: upstream.Port()}}
		if spec := r.gatewayTemplate(t).Spec; !spec.HostNetwork || !slices.Equal(spec.Containers[0].Env, want) {
			t.Errorf("the gateway has hostNetwork %t and the variables %v", spec.HostNetwork, spec.Containers[0].Env)
		}
		r.takeRightsAway(t)
		gateway := r.startGateway(t)
		t.Run("too few rights are noticed", func(t *testing.T) { r.noticesTooFewRights(t, gateway) })
		t.Run("the CA is kept", func(t *testing.T) {
			if !cmp.Equal(ca, secretData(t, r.name, r.name+"-ca")) || r.published(t)["ca.crt"] != trusted {
				t.Error("it changed")
			}
		})
		t.Run("an agent that the first release injected goes on working", func(t *testing.T) { r.servesAgentOfFirstRelease(t, trusted) })
		t.Run("the new address is published and certified", r.publishesHostAddress)
	})
}

func (r release) startGateway(t *testing.T) *runningPod {
	pod := r.kubelet.run(t, r.name, r.gatewayTemplate(t))
	r.await(t, r.name, pod.Spec.Containers[0].ReadinessProbe)
	r.await(t, r.name, pod.Spec.Containers[0].LivenessProbe)
	return pod
}

// gatewayProblems are the rights that it says it lacks, and each of mirror.resources that it does not mirror.
func (r release) gatewayProblems(t *testing.T, gateway *runningPod) []string {
	text, err := os.ReadFile(chartFolder + "/values.yaml")
	must(t, err)
	var values struct{ Mirror struct{ Resources []string } }
	must(t, yaml.Unmarshal(text, &values))

	problems, client := gateway.missingPermissions(t), r.client(t, r.name, cluster.Admin())
	for _, name := range values.Mirror.Resources {
		if source := sourceOf(t, client, pathOf(name)); source != "mirror" {
			problems = append(problems, fmt.Sprintf("%s came from: %s", name, source))
		}
	}
	return problems
}

func pathOf(name string) string {
	if resource := schema.ParseGroupResource(name); resource.Group != "" {
		return "/apis/" + resource.Group + "/v1/" + resource.Resource
	}
	return "/api/v1/" + name
}

func (r release) takeRightsAway(t *testing.T) {
	without := func(role string, groups ...string) {
		found, err := admin.RbacV1().ClusterRoles().Get(t.Context(), role, metav1.GetOptions{})
		must(t, err)
		found.Rules = slices.DeleteFunc(found.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(groups, rule.APIGroups[0]) })
		_, err = admin.RbacV1().ClusterRoles().Update(t.Context(), found, metav1.UpdateOptions{})
		must(t, err)
	}
	without(r.name, rbacv1.GroupName, "apiextensions.k8s.io")
	without(r.name+"-mirror", "batch")
	must(t, admin.RbacV1().RoleBindings(metav1.NamespaceSystem).Delete(t.Context(), r.name+"-authentication-reader", metav1.DeleteOptions{}))
}

func (r release) noticesTooFewRights(t *testing.T, gateway *runningPod) {
	got := r.gatewayProblems(t, gateway)
	want := []string{"list roles.", "list customresourcedefinitions", "extension-apiserver-authentication", "impersonate users",
		"cronjobs.batch came from: upstream", "jobs.batch came from: upstream"}
	if !slices.EqualFunc(got, want, strings.Contains) {
		t.Errorf("noticed %q, want %q", got, want)
	}
	if source := sourceOf(t, r.client(t, r.name, cluster.Admin()), "/api/v1/secrets"); source != "mirror" {
		t.Errorf("with mirror.secrets, Secrets came from: %s", source)
	}
}

func (r release) forwardsCertificates(t *testing.T) {
	caller, err := cluster.CertificateUser("alice", "system:masters")
	must(t, err)
	if got := sourceOf(t, r.client(t, r.name, caller), "/api/v1/events"); got != "upstream" {
		t.Errorf("Events came from: %s", got)
	}
}

func (r release) runsNode(t *testing.T) {
	service := r.name + "-node"
	node := r.kubelet.run(t, r.name, daemonSetTemplate(t, r.name, service))
	r.await(t, service, node.Spec.Containers[0].ReadinessProbe)
	client := r.client(t, service, cluster.Admin())

	for name, want := range map[string]string{
		"pods": "mirror", "nodes": "mirror", "configmaps": "mirror", "serviceaccounts": "mirror", "persistentvolumes": "mirror",
		"persistentvolumeclaims": "mirror", "resourceclaims.resource.k8s.io": "mirror", "secrets": "404 Not Found",
	} {
		if got := sourceOf(t, client, pathOf(name)); got != want {
			t.Errorf("%s came from: %s", name, got)
		}
	}
	must(t, client.Get().Namespace(r.name).Resource("pods").Name(node.Name).Do(t.Context()).Error())
	if err := client.Get().AbsPath("/apis/node.kubefan.io/v1alpha1").Do(t.Context()).Error(); err != nil {
		t.Errorf("with node.kubelet it has no statistics to offer: %v", err)
	}
	if missing := node.missingPermissions(t); len(missing) != 1 || !strings.Contains(missing[0], "client certificates") {
		t.Errorf("the node lacks more than what client certificates need: %q", missing)
	}
	if strings.Contains(node.logged(t), "not serving") {
		t.Error("the node asked for a resource that it is not granted")
	}

	own := &rest.Config{BearerToken: string(podToken(t, node.Pod))}
	if got := sourceOf(t, r.client(t, r.name, own), "/api/v1/pods"); got != "403 Forbidden" {
		t.Errorf("for the node's account, every pod came from: %s", got)
	}
	if certificate := secretData(t, r.name, service+"-tls"); r.verify(t, certificate, r.name+"."+r.name+".svc") == nil {
		t.Error("the node's certificate passes for the gateway's")
	}
}

// keepsPublishedCA compares resource versions, since the gateway would put back what Helm took out.
func (r release) keepsPublishedCA(t *testing.T, values string) {
	versions := func() string {
		return newKubectl(t).run(fmt.Sprintf("get -n %s configmap/%[1]s secret/%[1]s-ca secret/%[1]s-node-tls mutatingwebhookconfiguration/%[1]s -o jsonpath={.items[*].metadata.resourceVersion}", r.name)).succeeded()
	}
	before := versions()
	r.upgrade(t, chartFolder, "replicas=3,"+values)
	if after := versions(); after != before {
		t.Errorf("their resource versions went from %s to %s", before, after)
	}
}

// verify checks a Secret's certificate against the chart's CA.
func (r release) verify(t *testing.T, secret map[string][]byte, host string) error {
	roots, err := certutil.NewPoolFromBytes(secretData(t, r.name, r.name+"-ca")["tls.crt"])
	must(t, err)
	chain, err := certutil.ParseCertsPEM(secret["tls.crt"])
	must(t, err)
	_, err = chain[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: host})
	return err
}

func decodeAll(t *testing.T, text string) map[string]*unstructured.Unstructured {
	t.Helper()
	all := map[string]*unstructured.Unstructured{}
	for document := range strings.SplitSeq(text, "\n---\n") {
		object := &unstructured.Unstructured{}
		must(t, utilyaml.UnmarshalStrict([]byte(document), &object.Object))
		if object.Object != nil {
			all[object.GetKind()+"/"+object.GetName()] = object
		}
	}
	return all
}

func TestTheChartsOptionalPartsFitTogether(t *testing.T) {
	t.Parallel()
	helm := newHelm(t)
	const everything = "template kubefan " + chartFolder + " -n default --set node.enabled=true,impersonation.enabled=true,apiService.enabled=true,injector.enabled=true" +
		",priorityClassName=system-cluster-critical,service.clusterIP=127.0.200.1" +
		",monitoring.serviceMonitor.enabled=true,monitoring.prometheusRule.enabled=true,monitoring.dashboard.enabled=true" +
		",podLabels=null,tolerations=null,mirror.extraResources=null" + // as a key with nothing after it
		",monitoring.readers[0].kind=User,monitoring.readers[0].name=prometheus,tls.source=cert-manager"
	objects := decodeAll(t, helm.run(everything).succeeded())

	var builtIn bytes.Buffer
	for name, object := range objects {
		text, err := object.MarshalJSON()
		must(t, err)
		if object.GetKind() == "ClusterRole" && (bytes.Contains(text, []byte("*")) || bytes.Contains(text, []byte("secrets"))) {
			t.Errorf("%s grants a wildcard or Secrets: %s", name, text)
		}
		if group := object.GroupVersionKind().Group; group != "cert-manager.io" && group != "monitoring.coreos.com" {
			builtIn.Write(bytes.ReplaceAll(text, []byte(`"name":"kubefan`), []byte(`"name":"dry-kubefan`)))
		}
	}
	kubectl := newKubectl(t)
	must(t, os.WriteFile(filepath.Join(kubectl.home, "all.json"), builtIn.Bytes(), 0o600))
	kubectl.run("create --dry-run=server -f " + filepath.Join(kubectl.home, "all.json")).succeeded()

	dashboard, err := os.ReadFile(chartFolder + "/files/dashboard.json")
	must(t, err)
	for field, want := range map[string]string{
		"Certificate/kubefan spec secretName":                                                      "kubefan-tls",
		"Certificate/kubefan spec issuerRef name":                                                  "kubefan",
		"Certificate/kubefan-node spec secretName":                                                 "kubefan-node-tls",
		"Certificate/kubefan-ca spec secretName":                                                   "kubefan-cert-manager-ca",
		"Issuer/kubefan spec ca secretName":                                                        "kubefan-cert-manager-ca",
		"ConfigMap/kubefan data caSecret":                                                          "kubefan-tls",
		"ConfigMap/kubefan data fixedClusterIP":                                                    "127.0.200.1",
		"ConfigMap/kubefan data podPort":                                                           "6443",
		"ResourceQuota/kubefan-critical-pods spec hard pods":                                       "1M",
		"MutatingWebhookConfiguration/kubefan metadata annotations cert-manager.io/inject-ca-from": "default/kubefan",
		"ConfigMap/kubefan-dashboard data kubefan.json":                                            string(dashboard),
		"ServiceMonitor/kubefan spec selector matchLabels app.kubernetes.io/component":             "gateway",
		"APIService/v1alpha1.bulk.k8s.io metadata annotations cert-manager.io/inject-ca-from":      "default/kubefan",
	} {
		path := strings.Fields(field)
		if got, _, _ := unstructured.NestedString(objects[path[0]].Object, path[1:]...); got != want {
			t.Errorf("%s is %q, want %q", field, got, want)
		}
	}
	scraped, _, _ := unstructured.NestedSlice(objects["ServiceMonitor/kubefan"].Object, "spec", "endpoints")
	readable, _, _ := unstructured.NestedSlice(objects["ClusterRole/kubefan-monitoring"].Object, "rules")
	for _, part := range [][]any{scraped, readable} {
		if !strings.Contains(fmt.Sprint(part), status.MetricsPath) {
			t.Errorf("%v lacks %s", part, status.MetricsPath)
		}
	}
	if groups, _, _ := unstructured.NestedSlice(objects["PrometheusRule/kubefan"].Object, "spec", "groups"); len(groups) == 0 {
		t.Error("the PrometheusRule has no rules")
	}
}

func TestTheChartRendersTheSameEveryTime(t *testing.T) {
	t.Parallel()
	helm := newHelm(t)
	const render = "template kubefan " + chartFolder + " --set injector.enabled=true,node.enabled=true,apiService.enabled=true"
	first := helm.run(render).succeeded()
	if diff := cmp.Diff(first, helm.run(render).succeeded()); diff != "" {
		t.Error(diff)
	}
	if strings.Contains(first, "kind: Secret") || strings.Contains(first, "caBundle") {
		t.Errorf("applying it would overwrite what the gateway keeps:\n%s", first)
	}
}

// As Argo CD renders it, with no cluster to look anything up in.
func TestAGivenCAIsPublishedButNeverAKey(t *testing.T) {
	t.Parallel()
	helm, ca := newHelm(t), string(cluster.Admin().CAData)
	const render = "template kubefan " + chartFolder + " --set apiService.enabled=true,tls.source=secret,tls.existingSecret=own --set-file tls.ca="
	objects := decodeAll(t, helm.run(render+helm.write("ca.crt", ca)).succeeded())
	published, _, _ := unstructured.NestedString(objects["ConfigMap/kubefan"].Object, "data", "ca.crt")
	trusted, _, _ := unstructured.NestedString(objects["APIService/v1alpha1.bulk.k8s.io"].Object, "spec", "caBundle")
	if published != ca || trusted != base64.StdEncoding.EncodeToString([]byte(ca)) {
		t.Errorf("the ConfigMap has %q and the APIService %q", published, trusted)
	}

	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	must(t, err)
	if got := helm.run(render + helm.write("ca.pem", ca+string(key))); got.code == 0 || !strings.Contains(got.stderr, "with no key") {
		t.Errorf("given a key, Helm exited with %d and said %q", got.code, got.stderr)
	}
}

func TestTheChartNamesAWrongValue(t *testing.T) {
	t.Parallel()
	helm := newHelm(t)
	for values, cause := range map[string]string{
		"replica=3":                                             "'replica' not allowed",
		"mirror.extraResources={*.apps}":                        "/mirror/extraResources/0",
		"mirror.extraResources={secrets}":                       "set mirror.secrets=true",
		"mirror.extraResources={secrets.}":                      "/mirror/extraResources/0",
		"mirror.extraResources={ingresses}":                     "give the plural and the group",
		"mirror.resources={pods,leases.v1.coordination.k8s.io}": "as leases.coordination.k8s.io",
		"node.enabled=true,node.kubelet.ca=ca.crt":              "--set-file node.kubelet.ca",
		"tls.ca=ca.crt":                                         "--set-file tls.ca",
		"node.enabled=true,tls.source=secret,tls.existingSecret=own,node.existingSecret=own": "must not be the gateway's",
		"mirror.warm={configmaps/json}":                              "add it to mirror.extraResources",
		"tls.existingSecret=own":                                     "tls.source=secret",
		"hostNetwork.enabled=true":                                   "hostNetwork.upstream must be",
		"node.enabled=true,node.secrets=true":                        "needs mirror.secrets",
		"node.enabled=true,tls.source=secret,tls.existingSecret=own": "node.existingSecret",
	} {
		if got := helm.run("template " + chartFolder + " --set " + values); got.code == 0 || !strings.Contains(got.stderr, cause) {
			t.Errorf("with %s Helm said %q, want %q", values, got.stderr, cause)
		}
	}
}
