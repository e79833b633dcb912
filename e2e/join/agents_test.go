//go:build kubelet && agents && linux

package join

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/kube/status"
)

// TestAgentsReadFromMirrors runs other people's programs, unchanged, in labelled pods.
func TestAgentsReadFromMirrors(t *testing.T) {
	prometheus, err := exec.LookPath("prometheus")
	if err != nil {
		t.Fatal("prometheus must be on PATH, in a build that has Kubernetes discovery")
	}
	if err := exec.CommandContext(t.Context(), "python3", "-c", "import kubernetes").Run(); err != nil {
		t.Fatal("python3 must be on PATH, with the package kubernetes")
	}
	c := newCluster(t, "replicas=1")
	c.createLabelledNamespace("monitoring")
	c.startGateway("monitoring")
	pod := c.startPod("monitoring", corev1.PodTemplateSpec{})

	report := func(agent string, maxForwarded int, run func()) {
		mirroredBefore, forwardedBefore := c.requests()
		run()
		mirrored, forwarded := c.requests()
		mirrored, forwarded = mirrored-mirroredBefore, forwarded-forwardedBefore
		t.Logf("%s: %d of %d reads came from a mirror", agent, mirrored, mirrored+forwarded)
		if mirrored <= 0 || forwarded > maxForwarded {
			t.Errorf("%s: %d were forwarded, want at most %d", agent, forwarded, maxForwarded)
		}
	}
	report("Python's client", 1, func() { // its get of one pod
		if got := output(t, c.command(pod, "python3", "testdata/agent.py", pod.Namespace, pod.Name)); got != pod.Name+"\n" {
			t.Errorf("the watch of Python's client gave %q, want its own pod", got)
		}
	})
	report("Prometheus", 2, func() { // its list and watch of Endpoints, which the chart does not mirror by default
		address := "127.0.0.1:" + freePort(t)
		c.start(c.command(pod, prometheus, "--config.file=testdata/prometheus.yaml", "--storage.tsdb.path="+t.TempDir(), "--web.listen-address="+address))
		awaitTarget := func(label, value string) {
			eventually(t, func() error {
				targets, err := get(http.DefaultClient, "http://"+address+"/api/v1/targets")
				if err == nil && !strings.Contains(targets, fmt.Sprintf(`"__meta_kubernetes_%s":%q`, label, value)) {
					return fmt.Errorf("no target has the %s %s: %s", label, value, targets)
				}
				return err
			})
		}
		awaitTarget("node_name", node)
		awaitTarget("service_name", "kubefan")
		c.kubectl("create service clusterip later -n monitoring --tcp=80")
		awaitTarget("service_name", "later")
	})
}

// requests returns how many the gateway has answered itself, and how many it has forwarded.
func (c *cluster) requests() (mirrored, forwarded int) {
	config := c.Admin()
	config.CAData = []byte(c.kubectl(`get configmap kubefan -n kubefan -o jsonpath={.data.ca\.crt}`))
	client, err := rest.HTTPClientFor(config)
	must(c.t, err)
	metrics, err := get(client, "https://"+c.address+status.MetricsPath)
	must(c.t, err)
	count := func(source string) (n int) {
		_, after, _ := strings.Cut(metrics, fmt.Sprintf("kubefan_requests_total{source=%q} ", source))
		_, err := fmt.Sscan(after, &n)
		must(c.t, err)
		return n
	}
	return count(status.SourceMirror), count(status.SourceUpstream)
}

func get(client *http.Client, url string) (string, error) {
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
