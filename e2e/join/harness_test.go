//go:build kubelet && linux

package join

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/kubefan/kubefan/internal/sandbox"
)

const (
	accountPath = "/var/run/secrets/kubernetes.io/serviceaccount"
	node        = "worker"
	// patience bounds a process, or a wait, that normally takes a few seconds.
	patience = 3 * time.Minute
)

// A cluster has ServiceAccount admission, a kubelet, and the chart applied with the webhook on.
type cluster struct {
	*sandbox.Sandbox
	t          *testing.T
	admin      kubernetes.Interface
	kubeconfig string
	kubelet    *sandbox.Kubelet

	program   string // kubefan
	manifests string
	// address is the Service's cluster IP and port. No kube-proxy runs, so the gateway listens there itself.
	address string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	var last error
	if wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	}) != nil {
		t.Fatal(last)
	}
}

// output runs a command to its end, and returns what it printed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var said strings.Builder
	cmd.Stderr = &said
	printed, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", cmd.Args, err, printed, &said)
	}
	return string(printed)
}

func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// newCluster takes further values as --set does.
func newCluster(t *testing.T, values string) *cluster {
	s, err := sandbox.Start(t.Context(), sandbox.Options{APIServerArgs: []string{"--disable-admission-plugins="}})
	must(t, err)
	t.Cleanup(func() { must(t, s.Stop()) })
	c := &cluster{Sandbox: s, t: t, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"), program: filepath.Join(t.TempDir(), "kubefan")}
	must(t, sandbox.WriteKubeconfig(c.kubeconfig, s.Admin()))
	c.admin, err = kubernetes.NewForConfig(s.Admin())
	must(t, err)
	c.kubelet, err = s.StartKubelet(t.Context(), nil, node, s.Admin())
	must(t, err)
	output(t, exec.CommandContext(t.Context(), "go", "build", "-o", c.program, "../../cmd/kubefan"))

	port := freePort(t)
	c.manifests = output(t, exec.CommandContext(t.Context(), "../../bin/helm", "template", "kubefan", "../../charts/kubefan", "-n", "kubefan",
		"--set", fmt.Sprintf("injector.enabled=true,service.port=%s,ports.api=%[1]s,ports.nodeView=%s", port, freePort(t)), "--set", values))
	c.createNamespace("kubefan")
	c.apply()
	c.address = net.JoinHostPort(c.kubectl("get service kubefan -n kubefan -o jsonpath={.spec.clusterIP}"), port)
	return c
}

// kubectl takes arguments with spaces between them.
func (c *cluster) kubectl(args string) string {
	c.t.Helper()
	cmd := exec.CommandContext(c.t.Context(), c.Kubectl(), strings.Fields(args)...)
	cmd.Env, cmd.Stdin = []string{"KUBECONFIG=" + c.kubeconfig, "HOME=" + filepath.Dir(c.kubeconfig)}, strings.NewReader(c.manifests)
	return output(c.t, cmd)
}

func (c *cluster) apply() { c.kubectl("apply -f -") }

// createNamespace also does what kube-controller-manager would for it.
func (c *cluster) createNamespace(name string) {
	c.kubectl("create namespace " + name)
	c.kubectl("create serviceaccount default -n " + name)
	_, err := c.admin.CoreV1().ConfigMaps(name).Create(c.t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "kube-root-ca.crt"}, Data: map[string]string{"ca.crt": string(c.Admin().CAData)},
	}, metav1.CreateOptions{})
	must(c.t, err)
}

// createLabelledNamespace lets its default account read what agents do.
func (c *cluster) createLabelledNamespace(name string) {
	c.createNamespace(name)
	c.kubectl("label namespace " + name + " kubefan.io/inject=true")
	c.kubectl("create clusterrole " + name + " --verb=get,list,watch --resource=pods,nodes,services,namespaces,endpoints")
	c.kubectl("create clusterrolebinding " + name + " --clusterrole=" + name + " --serviceaccount=" + name + ":default")
}

// startPod has the kubelet start a pod, whose spec may be zero.
func (c *cluster) startPod(namespace string, template corev1.PodTemplateSpec) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.GenerateName, pod.Spec.NodeName = "pod-", node
	if pod.Spec.Containers == nil {
		pod.Spec.Containers = []corev1.Container{{Name: "agent", Image: "agent"}}
	}
	pod, err := c.admin.CoreV1().Pods(namespace).Create(c.t.Context(), pod, metav1.CreateOptions{})
	must(c.t, err)
	eventually(c.t, func() error {
		current, err := c.admin.CoreV1().Pods(namespace).Get(c.t.Context(), pod.Name, metav1.GetOptions{})
		if err == nil && current.Status.Phase != corev1.PodRunning {
			return fmt.Errorf("the pod has the status %v", current.Status)
		}
		return err
	})
	return pod
}

// command returns one that runs as a pod's container would: with its variables, and with the files
// that the kubelet projected at the service-account path.
func (c *cluster) command(pod *corev1.Pod, args ...string) *exec.Cmd {
	container, files := pod.Spec.Containers[0], c.t.TempDir()
	account := container.VolumeMounts[slices.IndexFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == accountPath })]
	for _, name := range []string{"token", "ca.crt", "namespace"} {
		content, err := c.kubelet.ReadVolume(pod, account.Name, name)
		must(c.t, err)
		must(c.t, os.WriteFile(filepath.Join(files, name), content, 0o600))
	}
	const mount = `mount -t tmpfs tmpfs /var/run && mkdir -p ` + accountPath + ` && cp "$0"/* ` + accountPath + ` && exec "$@"`
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*patience)
	c.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "unshare", append([]string{"--map-root-user", "--mount", "sh", "-c", mount, files}, args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}

	apiServer, err := url.Parse(c.Admin().Host)
	must(c.t, err)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + files, "KUBERNETES_SERVICE_HOST=" + apiServer.Hostname(), "KUBERNETES_SERVICE_PORT=" + apiServer.Port()}
	for _, v := range container.Env {
		cmd.Env = append(cmd.Env, v.Name+"="+v.Value)
	}
	return cmd
}

// start runs a command until the test ends, or until stop.
func (c *cluster) start(cmd *exec.Cmd) (stop func()) {
	var log strings.Builder
	cmd.Stdout, cmd.Stderr = &log, &log
	must(c.t, cmd.Start())
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	c.t.Cleanup(func() {
		if stop(); c.t.Failed() {
			c.t.Logf("%q logged:\n%s", cmd.Args, &log)
		}
	})
	return stop
}

// startGateway runs a pod of the Deployment with its own arguments, and returns once kube-apiserver
// has its webhook change the pods of a labelled namespace.
func (c *cluster) startGateway(labelled string) (stop func()) {
	deployment, err := c.admin.AppsV1().Deployments("kubefan").Get(c.t.Context(), "kubefan", metav1.GetOptions{})
	must(c.t, err)
	pod := c.startPod("kubefan", deployment.Spec.Template)
	clusterIP, _, _ := net.SplitHostPort(c.address)
	stop = c.start(c.command(pod, slices.Concat([]string{c.program}, pod.Spec.Containers[0].Args, []string{"--bind-address=" + clusterIP})...))
	c.awaitWebhook(labelled, true)
	return stop
}

// awaitWebhook waits until a new pod in the namespace would be changed, or would not.
func (c *cluster) awaitWebhook(namespace string, changes bool) {
	c.t.Helper()
	eventually(c.t, func() error {
		pod := c.kubectl("run probe --image=agent --dry-run=server -o json -n " + namespace)
		if strings.Contains(pod, c.address) != changes {
			return fmt.Errorf("a new pod would be %s", pod)
		}
		return nil
	})
}
