package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// A Kubelet is the real kubelet over a runtime that runs nothing. It reads its pods' Secrets and
// ConfigMaps as any kubelet does, and writes them to their volumes. It needs Linux.
type Kubelet struct {
	*Client

	// URL is where it serves, with a certificate from the cluster's CA.
	// It has the cluster authenticate and authorize its callers.
	URL string

	dir string
}

// StartKubelet returns once the node is ready and takes pods, building the kubelet first if need be.
// The kubelet uses the address and the CA of server, with a certificate of its own.
func (s *Sandbox) StartKubelet(ctx context.Context, progress io.Writer, node string, server *rest.Config) (*Kubelet, error) {
	path, _, err := EnsureKubelets(ctx, progress)
	if err != nil {
		return nil, err
	}
	credential, err := s.clusterCA.issueClient("system:node:"+node, user.NodesGroup)
	if err != nil {
		return nil, err
	}
	config := rest.AnonymousClientConfig(server)
	config.CertData, config.KeyData = credential.cert, credential.key

	port, err := reservePort()
	if err != nil {
		return nil, fmt.Errorf("reserving a loopback port: %w", err)
	}
	defer port.release() // by then the kubelet is listening
	k := &Kubelet{URL: port.url("https")}
	if k.dir, err = s.makeKubeletFolder(node); err != nil {
		return nil, err
	}
	if k.Client, err = s.StartClient(config, path, "--name="+node, "--port="+strconv.Itoa(port.number), "--dir="+k.dir); err != nil {
		return nil, err
	}
	core, err := corev1client.NewForConfig(s.Admin())
	if err != nil {
		return nil, err
	}
	return k, k.process.awaitReady(ctx, func(ctx context.Context) error { return admitNode(ctx, core.Nodes(), node) })
}

func (s *Sandbox) makeKubeletFolder(node string) (string, error) {
	serving, err := s.clusterCA.issueLoopbackServer(node)
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(s.dir, "node-")
	if err != nil {
		return "", err
	}
	return dir, writeFiles(dir, map[string][]byte{"tls.crt": serving.cert, "tls.key": serving.key, "ca.crt": s.clusterCA.certPEM()})
}

// admitNode does for a ready node what a cloud provider and the node controller would:
// it gives the node its address, and takes its taints off.
func admitNode(ctx context.Context, nodes corev1client.NodeInterface, name string) error {
	node, err := nodes.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}) {
		return fmt.Errorf("the node's conditions are %v", node.Status.Conditions)
	}
	address := fmt.Appendf(nil, `{"status":{"addresses":[{"type":"InternalIP","address":%q}]}}`, loopback)
	_, addressErr := nodes.Patch(ctx, name, types.MergePatchType, address, metav1.PatchOptions{}, "status")
	_, taintErr := nodes.Patch(ctx, name, types.MergePatchType, []byte(`{"spec":{"taints":null}}`), metav1.PatchOptions{})
	return errors.Join(addressErr, taintErr)
}

// FailedMounts returns the message of each FailedMount event so far. The kubelet's events go to
// a file and not to the cluster, so none is merged with another or dropped.
func (k *Kubelet) FailedMounts() ([]string, error) {
	events, err := os.ReadFile(filepath.Join(k.dir, "events"))
	var messages []string
	for event := range strings.Lines(string(events)) {
		if message, ok := strings.CutPrefix(event, "Warning FailedMount "); ok {
			messages = append(messages, strings.TrimSpace(message))
		}
	}
	return messages, err
}

// ReadVolume returns a file of one of a pod's volumes, as its containers would see it.
func (k *Kubelet) ReadVolume(pod *corev1.Pod, volume, file string) ([]byte, error) {
	found, err := filepath.Glob(filepath.Join(k.dir, "pods", string(pod.UID), "volumes", "*", volume, file))
	if err != nil || len(found) == 0 {
		return nil, fmt.Errorf("volume %s of pod %s has no file %s: %w", volume, pod.Name, file, errors.Join(os.ErrNotExist, err))
	}
	return os.ReadFile(found[0])
}

// WriteLog adds a line to the log of a running container, as if it had printed it at that time.
func (k *Kubelet) WriteLog(pod *corev1.Pod, container string, at time.Time, line string) error {
	path := filepath.Join(k.dir, "logs", pod.Namespace+"_"+pod.Name+"_"+string(pod.UID), container, "0.log")
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(log, at.Format(time.RFC3339Nano), "stdout F", line)
	return errors.Join(err, log.Close())
}

// StartScheduler runs kube-scheduler against kube-apiserver, building it first if need be.
// It listens on no port.
func (s *Sandbox) StartScheduler(ctx context.Context, progress io.Writer) (*Client, error) {
	_, path, err := EnsureKubelets(ctx, progress)
	if err != nil {
		return nil, err
	}
	config, err := s.CertificateUser(user.KubeScheduler)
	if err != nil {
		return nil, err
	}
	return s.StartClient(config, path, "--leader-elect=false", "--secure-port=0")
}
