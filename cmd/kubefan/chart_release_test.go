package main

import (
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const (
	chartsFolder = "../../charts"
	chartFolder  = chartsFolder + "/kubefan"
	// releasedFolder has the first release's chart, less its optional parts, and what its inject printed.
	releasedFolder = "testdata/released"
)

// newHelm returns a user who runs Helm as the administrator.
func newHelm(t *testing.T) *user {
	t.Helper()
	u := newUser(t, cluster.Admin())
	u.program = "../../bin/helm"
	if _, err := os.Stat(u.program); err != nil {
		t.Fatalf("%v; run 'make helm' first, as 'make test' does", err)
	}
	// go test keeps a result until a file changes that the test itself has looked at.
	must(t, filepath.WalkDir(chartsFolder, func(path string, _ fs.DirEntry, _ error) error {
		_, err := os.Stat(path)
		return err
	}))
	return u
}

// succeeded returns what the process printed.
func (o outcome) succeeded() string {
	o.process.t.Helper()
	if o.code != 0 {
		o.process.t.Fatalf("%q exited with %d and said\n%s", o.process.cmd.Args[1:], o.code, o.stderr)
	}
	return o.stdout
}

// A release is the chart, installed in a namespace of the same name.
type release struct {
	name    string
	kubelet *kubelet
}

// newRelease makes the namespace of a release, which enforces that level of pod security.
func newRelease(t *testing.T, k *kubelet, name, level string) release {
	t.Helper()
	_, err := admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pod-security.kubernetes.io/enforce": level}},
	}, metav1.CreateOptions{})
	must(t, err)
	return release{name, k}
}

// upgrade installs a chart or upgrades to it. It takes values as --set does.
func (r release) upgrade(t *testing.T, chart, values string) {
	t.Helper()
	// kube-apiserver checks each field in any case, and its OpenAPI is slow to parse.
	newHelm(t).run("upgrade --install " + r.name + " " + chart + " -n " + r.name + " --disable-openapi-validation --set=" + values).succeeded()
}

func newKubectl(t *testing.T) *user {
	u := newUser(t, cluster.Admin())
	u.program = cluster.Kubectl()
	return u
}

// published waits for a CA to be in the release's ConfigMap, and returns all that has.
func (r release) published(t *testing.T) (data map[string]string) {
	t.Helper()
	eventually(t, func() bool {
		configMap, err := admin.CoreV1().ConfigMaps(r.name).Get(t.Context(), r.name, metav1.GetOptions{})
		must(t, err)
		data = configMap.Data
		return data["ca.crt"] != ""
	})
	return data
}

func (r release) gatewayTemplate(t *testing.T) corev1.PodTemplateSpec {
	t.Helper()
	deployment, err := admin.AppsV1().Deployments(r.name).Get(t.Context(), r.name, metav1.GetOptions{})
	must(t, err)
	return deployment.Spec.Template
}

func daemonSetTemplate(t *testing.T, namespace, name string) corev1.PodTemplateSpec {
	t.Helper()
	daemonSet, err := admin.AppsV1().DaemonSets(namespace).Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	return daemonSet.Spec.Template
}

// client reaches one of the release's Services as a pod would, and trusts only the published CA.
func (r release) client(t *testing.T, service string, credential *rest.Config) rest.Interface {
	t.Helper()
	proxy, err := url.Parse(r.kubelet.proxy)
	must(t, err)
	config := rest.CopyConfig(credential)
	config.Host, config.CAData, config.Proxy = "https://"+service+"."+r.name+".svc", []byte(r.published(t)["ca.crt"]), http.ProxyURL(proxy)
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	return client.CoreV1().RESTClient()
}

// await waits until a probe of the pod behind a Service passes.
func (r release) await(t *testing.T, service string, probe *corev1.Probe) {
	t.Helper()
	client := r.client(t, service, cluster.Anonymous())
	eventually(t, func() bool { return client.Get().AbsPath(probe.HTTPGet.Path).Do(t.Context()).Error() == nil })
}

// sourceOf lists a resource, and returns who answered or else the status.
func sourceOf(t *testing.T, client rest.Interface, path string) string {
	t.Helper()
	target := client.Get().AbsPath(path).Param("resourceVersion", "0").URL()
	response, err := client.(*rest.RESTClient).Client.Get(target.String())
	must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return response.Status
	}
	return response.Header.Get("X-Kubefan-Source")
}

// missingPermissions returns the lines in which a pod said that it lacks some.
func (p *runningPod) missingPermissions(t *testing.T) (lines []string) {
	for line := range strings.Lines(p.logged(t)) {
		if strings.Contains(line, "missing permission") {
			lines = append(lines, line)
		}
	}
	return lines
}
