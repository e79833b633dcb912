//go:build kubelet

package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/api/node/v1alpha1"
	"github.com/kubefan/kubefan/internal/sandbox"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/serve/node"
)

// startKubelet runs the site's kubelet against a server until the test ends.
func (s site) startKubelet(t *testing.T, server *rest.Config) *sandbox.Kubelet {
	t.Helper()
	kubelet, err := cluster.StartKubelet(t.Context(), nil, s.node, server)
	must(t, err)
	t.Cleanup(func() { must(t, kubelet.Kill()) })
	return kubelet
}

// podWithSecrets returns a pod that is yet to be created. It mounts new Secrets, each as a volume of
// the same name, with a file "value" that holds that name too.
func (s site) podWithSecrets(t *testing.T, secrets int) *corev1.Pod {
	t.Helper()
	p := pod(s.namespace, uniqueName("pod"), s.node)
	for range secrets {
		name := uniqueName("secret")
		create(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name}, StringData: map[string]string{"value": name}})
		p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}}})
		p.Spec.Containers[0].VolumeMounts = append(p.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
	}
	return p
}

// awaitObject reads the object from kube-apiserver again and again, until done reports true.
func awaitObject(t *testing.T, object client.Object, done func() bool) {
	t.Helper()
	eventually(t, func() error {
		if err := admin.Get(t.Context(), client.ObjectKeyFromObject(object), object); err != nil || done() {
			return err
		}
		return fmt.Errorf("still waiting, with %v", object)
	})
}

func runPod(t *testing.T, p *corev1.Pod) *corev1.Pod {
	t.Helper()
	awaitObject(t, create(t, p), func() bool { return p.Status.Phase == corev1.PodRunning })
	return p
}

func TestRealKubeletBehindTheGateway(t *testing.T) {
	t.Parallel()
	own := newSite(t)
	account := newNodeImpersonator(t, onlyNodes+",mirror.secrets=true,mirror.extraResources={configmaps,persistentvolumes}")
	options := gateway.Options{Options: host.Options{Upstream: account.config, CertDir: t.TempDir()}, Warm: []string{"pods", "secrets", "configmaps"}}
	g := startGateway(t, options)
	kubelet := own.startKubelet(t, g.configFor(cluster.Anonymous()))
	checkVolume := func(p *corev1.Pod, volume, want string) error {
		if got, err := kubelet.ReadVolume(p, volume, "value"); string(got) != want {
			return fmt.Errorf("volume %s has %q (%w), want %q", volume, got, err, want)
		}
		return nil
	}

	t.Run("starts pods with six Secrets, and no mount fails", func(t *testing.T) {
		for range 6 {
			p := runPod(t, own.podWithSecrets(t, 6))
			for _, volume := range p.Spec.Volumes {
				must(t, checkVolume(p, volume.Name, volume.Name))
			}
		}
		if failed, err := kubelet.FailedMounts(); err != nil || len(failed) > 0 {
			t.Errorf("%d mounts failed (%v):\n%s", len(failed), err, strings.Join(failed, "\n"))
		}
	})
	t.Run("sees a Secret change", func(t *testing.T) {
		p := runPod(t, own.podWithSecrets(t, 1))
		name := p.Spec.Volumes[0].Name
		patch(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: own.namespace, Name: name}}, `{"stringData":{"value":"rotated"}}`)
		eventually(t, func() error {
			touch(t, p) // or the kubelet writes what its watch has brought only at its next periodic sync
			return checkVolume(p, name, "rotated")
		})
	})
	t.Run("loses a Secret with its pod", func(t *testing.T) {
		p := runPod(t, own.podWithSecrets(t, 1))
		name := p.Spec.Volumes[0].Name
		asNode, secrets, byName := connect(t, g.configFor(own.kubelet(t))), corePath(own.namespace, "secrets"), "fieldSelector=metadata.name="+name
		read := listOf(secrets, byName, anyVersion)
		must(t, asNode.do(t, read).expectStatus(t, http.StatusOK).checkSource(fromMirror))
		watch := asNode.watch(t, watchOf(secrets, byName))
		watch.expect(t, "ADDED "+name)

		// With a grace period, it is the kubelet that finishes the deletion.
		must(t, admin.Delete(t.Context(), p))
		eventually(t, func() error {
			if err := admin.Get(t.Context(), client.ObjectKeyFromObject(p), p); !apierrors.IsNotFound(err) {
				return fmt.Errorf("the pod is still there (%w)", err)
			}
			return nil
		})
		asNode.awaitStatus(t, read, http.StatusForbidden)
		watch.rest(t)
	})
	t.Run("keeps its lease", func(t *testing.T) {
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: own.node}}
		awaitObject(t, lease, func() bool { return lease.Spec.RenewTime.Sub(lease.CreationTimestamp.Time) > 5*time.Second })
	})
	t.Run("catches up after the gateway was away", func(t *testing.T) {
		options.SecurePort = g.Port()
		must(t, g.stop())
		p := create(t, own.podWithSecrets(t, 1))
		startGateway(t, options)
		awaitObject(t, p, func() bool { return p.Status.Phase == corev1.PodRunning })
	})
}

func TestRealKubeletServesTheNodeAPI(t *testing.T) {
	t.Parallel()
	own := newSite(t)
	kubelet := own.startKubelet(t, cluster.Anonymous())
	n := own.startNodeAPI(t, own.kubelet(t), node.Options{KubeletURL: kubelet.URL, KubeletCAFile: writeAuthority(t, cluster.Admin())})
	local, direct := n.as(t, cluster.Admin()), connect(t, cluster.Admin())

	two := pod(own.namespace, "two", own.node)
	two.Spec.Containers = append(two.Spec.Containers, corev1.Container{Name: "side", Image: "example"})
	runPod(t, two)
	must(t, kubelet.WriteLog(two, "main", time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), "old"))
	must(t, kubelet.WriteLog(two, "main", time.Now(), "new"))
	must(t, kubelet.WriteLog(two, "side", time.Now(), "beside"))
	logs := getOf(corePath(own.namespace, "pods/two/log"))
	main := logs.with("container=main")
	local.awaitStatus(t, main, http.StatusOK)

	t.Run("logs are those that kube-apiserver gives", func(t *testing.T) {
		if got := newKubectl(t, n.configFor(cluster.Admin()), own.namespace).run(t, "logs two -c main", ""); got != "old\nnew\n" {
			t.Errorf("kubectl logs printed %q", got)
		}
		// This one never starts, for want of its Secret.
		waiting := own.podWithSecrets(t, 1)
		waiting.Spec.Volumes[0].Secret.SecretName = "absent"
		awaitObject(t, create(t, waiting), func() bool { return len(waiting.Status.ContainerStatuses) > 0 })
		ofWaiting := getOf(corePath(own.namespace, "pods/"+waiting.Name+"/log"))
		local.awaitStatus(t, ofWaiting, http.StatusBadRequest)

		for _, r := range []request{
			main, logs.with("container=side"), logs, ofWaiting,
			main.with("tailLines=1"), main.with("tailLines=0"), main.with("limitBytes=5"), main.with("timestamps=true"),
			main.with("sinceSeconds=3600"), main.with("sinceTime=2021-01-01T00:00:00+02:00"), main.with("sinceTime="), main.with("previous=true"),
		} {
			got, want := local.do(t, r), direct.do(t, r)
			if got.status != want.status || got.body.query("message") != want.body.query("message") || want.status == http.StatusOK && string(got.body) != string(want.body) {
				t.Errorf("%s got %s, and from kube-apiserver %s", r, got, want)
			}
		}
		for _, e := range []*endpoint{local, direct} {
			e.do(t, main.with("stream=Other")).expectStatus(t, http.StatusUnprocessableEntity)
		}
		var onSocket []byte
		for _, e := range connect(t, overHTTP1(n.configFor(cluster.Admin()))).watchOverWebSocket(t, main).rest(t) {
			onSocket = append(onSocket, e.frame...)
		}
		if string(onSocket) != "old\nnew\n" {
			t.Errorf("the log on a WebSocket is %q", onSocket)
		}
		eventually(t, func() error {
			if failed, err := kubelet.FailedMounts(); len(failed) == 0 {
				return fmt.Errorf("the missing Secret was not reported as a failed mount (%w)", err)
			}
			return nil
		})
	})
	t.Run("a followed log brings new lines", func(t *testing.T) {
		followed, err := local.begin(t.Context(), logs.with("container=side", "follow=true"))
		must(t, err)
		defer followed.Body.Close()
		lines := bufio.NewReader(followed.Body)
		for _, want := range []string{"beside\n", "later\n"} {
			if got, err := lines.ReadString('\n'); got != want {
				t.Fatalf("read %q (%v), want %q", got, err, want)
			}
			must(t, kubelet.WriteLog(two, "side", time.Now(), "later"))
		}
	})
	t.Run("stats are the kubelet's summary", func(t *testing.T) {
		body := local.do(t, getOf(statsPath+"/"+own.node)).expectStatus(t, http.StatusOK).body
		atKubelet := cluster.Admin()
		atKubelet.Host = kubelet.URL
		summary := connect(t, atKubelet).do(t, getOf("/stats/summary")).expectStatus(t, http.StatusOK).body
		const steady = "[node.nodeName,node.memory.workingSetBytes,node.@keys,pods.#.podRef]|@ugly"
		if got, want := body.query(steady), summary.query(steady); got != want {
			t.Errorf("got %s, and from the kubelet %s", got, want)
		}
		var stats v1alpha1.Stats
		must(t, json.Unmarshal(body, &stats))
		if stats.Node.NodeName != own.node || len(stats.Pods) != 1 || len(stats.Pods[0].Containers) != 2 {
			t.Errorf("got %s, want one pod with two containers", body)
		}
	})
	t.Run("the kubelet wants the rights that the docs name", func(t *testing.T) {
		for atKubelet, r := range map[string]request{"nodes/proxy": main, "nodes/stats": listOf(statsPath)} {
			for _, granted := range []bool{false, true} {
				// Each is a new caller, since the kubelet remembers a refusal.
				caller, subject := newServiceAccount(t, own.namespace)
				grant(t, everywhere, subject, allow("get", "pods/log"), allow("list", "stats.node.kubefan.io"))
				if granted {
					grant(t, everywhere, subject, allow("get", atKubelet))
					n.as(t, caller).do(t, r).expectStatus(t, http.StatusOK)
				} else if a := n.as(t, caller).do(t, r).expectStatus(t, http.StatusForbidden); !strings.Contains(a.body.query("message"), "the kubelet refused") {
					t.Errorf("without %s got %s, want the kubelet's refusal", atKubelet, a)
				}
			}
		}
	})
}
