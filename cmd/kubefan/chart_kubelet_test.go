package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

const accountPath = "/var/run/secrets/kubernetes.io/serviceaccount"

// A kubelet stands in for what the sandbox lacks. It runs a pod as a process, with its volumes
// in a folder and its ports on loopback, and is the proxy through which pods reach Services.
type kubelet struct {
	program string
	proxy   string

	mu   sync.Mutex // guards pods
	pods []*runningPod
}

type runningPod struct {
	*corev1.Pod
	cmd       *exec.Cmd
	addresses map[string]string // by the name of a port
	log       string            // a file
}

func newKubelet(t *testing.T) *kubelet {
	k := &kubelet{program: relocatedProgram(t)}
	k.proxy = proxy.StartTunnel(t, func(r *http.Request) string { return k.endpoint(r.Context(), r.Host) })
	return k
}

// relocatedProgram copies the test binary and changes three constants. client-go reads a pod's
// account from an absolute path that nothing can override, and in the copy that path is
// relative. So the real rest.InClusterConfig runs, with no container and no privilege.
func relocatedProgram(t *testing.T) string {
	self, err := os.Executable()
	must(t, err)
	program, err := os.ReadFile(self)
	must(t, err)
	for _, file := range []string{"/token", "/ca.crt", "/namespace"} {
		program = bytes.ReplaceAll(program, []byte(accountPath+file), []byte(accountPath[1:]+"/"+file))
	}

	path := filepath.Join(t.TempDir(), "kubefan")
	syscall.ForkLock.RLock() // a child that inherited the open file would keep it from being run
	err = os.WriteFile(path, program, 0o700)
	syscall.ForkLock.RUnlock()
	must(t, err)
	if runtime.GOOS == "darwin" {
		must(t, exec.CommandContext(t.Context(), "codesign", "--force", "--sign", "-", path).Run())
	}
	return path
}

// run makes a pod from a template, on the node that is named like the namespace, and starts it.
func (k *kubelet) run(t *testing.T, namespace string, template corev1.PodTemplateSpec) *runningPod {
	t.Helper()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: *template.Spec.DeepCopy()}
	pod.GenerateName, pod.Spec.NodeName = "pod-", namespace
	pod, err := admin.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{})
	must(t, err)
	root, container := t.TempDir(), pod.Spec.Containers[0]
	running := &runningPod{Pod: pod, addresses: map[string]string{}, log: filepath.Join(root, "log")}

	upstream, err := url.Parse(cluster.Admin().Host)
	must(t, err)
	env := []string{asProgram + "=1", "GORACE=atexit_sleep_ms=0 halt_on_error=1", "HOME=" + root, "HTTPS_PROXY=" + k.proxy,
		"KUBERNETES_SERVICE_HOST=" + upstream.Hostname(), "KUBERNETES_SERVICE_PORT=" + upstream.Port()}
	replacements := []string{"=0.0.0.0", "=127.0.0.1"}
	for _, v := range container.Env {
		if v.ValueFrom != nil {
			v.Value = podField(pod, v.ValueFrom.FieldRef)
		}
		env, replacements = append(env, v.Name+"="+v.Value), append(replacements, "$("+v.Name+")", v.Value)
	}
	// The sandbox's cluster IPs are on loopback, for which no client uses a proxy.
	if server := serverOf(pod); strings.HasPrefix(server, "127.0.") {
		if host, port, err := net.SplitHostPort(k.endpoint(t.Context(), server)); err == nil {
			env = append(env, "KUBERNETES_SERVICE_HOST="+host, "KUBERNETES_SERVICE_PORT="+port)
		}
	}

	writeFiles(t, filepath.Join(root, accountPath), admittedAccount(t, pod))
	for _, m := range container.VolumeMounts {
		volume := pod.Spec.Volumes[slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })]
		writeFiles(t, filepath.Join(root, m.MountPath), volumeFiles(t, pod, volume))
		replacements = append(replacements, m.MountPath, filepath.Join(root, m.MountPath))
	}
	for _, p := range container.Ports {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		must(t, free.Close())
		running.addresses[p.Name] = free.Addr().String()
		replacements = append(replacements, fmt.Sprint("=", p.ContainerPort), fmt.Sprint("=", free.Addr().(*net.TCPAddr).Port))
	}

	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	cmd := exec.CommandContext(ctx, k.program)
	for _, arg := range container.Args {
		cmd.Args = append(cmd.Args, strings.NewReplacer(replacements...).Replace(arg))
	}
	log, err := os.Create(running.log)
	must(t, err)
	defer log.Close()
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = root, env, log, log
	must(t, cmd.Start())
	running.cmd = cmd
	t.Cleanup(func() {
		cancel()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("%q logged:\n%s", container.Args, running.logged(t))
		}
	})

	k.mu.Lock()
	defer k.mu.Unlock()
	k.pods = append(k.pods, running)
	return running
}

// serverOf returns the HOST:PORT that a pod is given in place of kube-apiserver's, or ":".
func serverOf(pod *corev1.Pod) string {
	env := map[string]string{}
	for _, v := range pod.Spec.Containers[0].Env {
		env[v.Name] = v.Value
	}
	return net.JoinHostPort(env["KUBERNETES_SERVICE_HOST"], env["KUBERNETES_SERVICE_PORT"])
}

func (p *runningPod) logged(t *testing.T) string {
	text, err := os.ReadFile(p.log)
	must(t, err)
	return string(text)
}

// admittedAccount returns the files that ServiceAccount admission would mount in a pod that
// has no volume of its own at that path.
func admittedAccount(t *testing.T, pod *corev1.Pod) map[string][]byte {
	return map[string][]byte{"token": podToken(t, pod), "namespace": []byte(pod.Namespace), "ca.crt": cluster.Admin().CAData}
}

func podToken(t *testing.T, pod *corev1.Pod) []byte {
	request, err := admin.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(t.Context(), pod.Spec.ServiceAccountName, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
	}, metav1.CreateOptions{})
	must(t, err)
	return []byte(request.Status.Token)
}

func podField(pod *corev1.Pod, field *corev1.ObjectFieldSelector) string {
	if annotation, ok := strings.CutPrefix(field.FieldPath, "metadata.annotations['"); ok {
		return pod.Annotations[strings.TrimSuffix(annotation, "']")]
	}
	return map[string]string{"spec.nodeName": pod.Spec.NodeName, "metadata.namespace": pod.Namespace, "status.hostIP": "127.0.0.1"}[field.FieldPath]
}

func volumeFiles(t *testing.T, pod *corev1.Pod, volume corev1.Volume) map[string][]byte {
	if volume.Secret != nil {
		return secretData(t, pod.Namespace, volume.Secret.SecretName)
	}
	files := map[string][]byte{}
	for _, source := range volume.Projected.Sources {
		switch {
		case source.ServiceAccountToken != nil:
			files[source.ServiceAccountToken.Path] = podToken(t, pod)
		case source.Secret != nil:
			for _, item := range source.Secret.Items {
				files[item.Path] = secretData(t, pod.Namespace, source.Secret.Name)[item.Key]
			}
		case source.ConfigMap != nil:
			configMap, err := admin.CoreV1().ConfigMaps(pod.Namespace).Get(t.Context(), source.ConfigMap.Name, metav1.GetOptions{})
			must(t, err)
			for _, item := range source.ConfigMap.Items {
				files[item.Path] = []byte(configMap.Data[item.Key])
			}
		case source.DownwardAPI != nil:
			for _, item := range source.DownwardAPI.Items {
				files[item.Path] = []byte(podField(pod, item.FieldRef))
			}
		}
	}
	return files
}

func secretData(t *testing.T, namespace, name string) map[string][]byte {
	t.Helper()
	secret, err := admin.CoreV1().Secrets(namespace).Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	return secret.Data
}

// writeFiles replaces all that a folder holds, as mounting a volume over it would.
func writeFiles(t *testing.T, folder string, files map[string][]byte) {
	must(t, os.RemoveAll(folder))
	must(t, os.MkdirAll(folder, 0o700))
	for name, content := range files {
		must(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
	}
}

// endpoint does the work of DNS and kube-proxy. It returns the address of the pod to which
// NAME.NAMESPACE.svc:PORT or a cluster IP and port lead, or "" if that is none of this kubelet's pods.
func (k *kubelet) endpoint(ctx context.Context, address string) string {
	host, port, _ := net.SplitHostPort(address)
	services, err := admin.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return ""
	}
	i := slices.IndexFunc(services.Items, func(s corev1.Service) bool { return host == s.Spec.ClusterIP || host == s.Name+"."+s.Namespace+".svc" })
	if i < 0 {
		return ""
	}
	service := services.Items[i]
	var target intstr.IntOrString
	for _, p := range service.Spec.Ports {
		if strconv.Itoa(int(p.Port)) == port {
			target = p.TargetPort
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, pod := range slices.Backward(k.pods) {
		if pod.Namespace == service.Namespace && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels)) {
			return pod.addresses[target.String()]
		}
	}
	return ""
}
