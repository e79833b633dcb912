//go:build kubelet && linux

package join

import (
	"fmt"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/kube/status"
)

// asAgent is the argument with which the test binary is an agent that knows nothing of kubefan.
const asAgent = "agent"

func TestMain(m *testing.M) {
	if len(os.Args) != 2 || os.Args[1] != asAgent {
		m.Run()
	} else if err := runAgent(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// runAgent lists pods with client-go's in-cluster configuration, and prints its server and who answered.
func runAgent() error {
	config, err := rest.InClusterConfig()
	if err != nil {
		return err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	response, err := client.Get(config.Host + "/api/v1/pods?resourceVersion=0")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	fmt.Print(config.Host, " ", response.StatusCode, " ", response.Header.Get(status.SourceHeader))
	return nil
}

func TestRealKubeletStartsALabelledPodBehindTheGateway(t *testing.T) {
	c := newCluster(t, "apiService.enabled=true,node.enabled=true")
	self, err := os.Executable()
	must(t, err)
	c.createLabelledNamespace("logging")
	c.kubectl("label namespace kubefan kubefan.io/inject=true") // which must not point the gateway at itself
	direct, joined := c.Admin().Host+" 200 ", "https://"+c.address+" 200 mirror"
	expect := func(when string, pod *corev1.Pod, want string) {
		t.Helper()
		if got := output(t, c.command(pod, self, asAgent)); got != want {
			t.Errorf("%s, the agent printed %q, want %q", when, got, want)
		}
	}
	newAgent := func() *corev1.Pod { return c.startPod("logging", corev1.PodTemplateSpec{}) }

	expect("before the gateway has started", newAgent(), direct)
	stop := c.startGateway("logging")
	first := newAgent()
	expect("with the label", first, joined)
	c.kubectl("wait --for=create -n kubefan secret/kubefan-node-tls") // the last thing that the gateway publishes
	if ca, trusted := c.kubectl(`get secret/kubefan-ca -n kubefan -o jsonpath={.data.tls\.crt}`), c.kubectl("get apiservice/v1alpha1.bulk.k8s.io -o jsonpath={.spec.caBundle}"); trusted != ca {
		t.Errorf("the APIService trusts %q, want %q", trusted, ca)
	}

	const kept = "get secret/kubefan-ca secret/kubefan-node-tls configmap/kubefan mutatingwebhookconfiguration/kubefan apiservice/v1alpha1.bulk.k8s.io " +
		"-n kubefan -o jsonpath={.items[*].data}{..caBundle}"
	before := c.kubectl(kept)
	stop() // so that nothing could put back what the apply takes away
	c.apply()
	if after := c.kubectl(kept); after != before {
		t.Errorf("applying the chart again changed\n%s\ninto\n%s", before, after)
	}
	expect("while the gateway is away", newAgent(), direct)
	c.startGateway("logging")
	expect("behind a new replica", first, joined)

	c.kubectl("label namespace logging kubefan.io/inject-")
	c.awaitWebhook("logging", false)
	expect("with the label taken off", newAgent(), direct)
}
