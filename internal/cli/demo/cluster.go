package demo

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	rbacv1client "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"
)

const (
	nodeCount = 50
	podCount  = 200
	namespace = metav1.NamespaceDefault
)

// Each app has a secret and a config map, to which its pods refer.
var apps = []string{"web", "cart", "search", "billing"}

// Every write is an apply, so the churn brings back whatever the user deletes.
var applyOptions = metav1.ApplyOptions{FieldManager: "kubefan-demo", Force: true}

// A cluster writes the demo's objects straight to kube-apiserver, standing in for the
// controllers and kubelets that the sandbox lacks.
type cluster struct {
	core    corev1client.CoreV1Interface
	rbac    rbacv1client.RbacV1Interface
	dynamic dynamic.Interface
}

func newCluster(config *rest.Config) (*cluster, error) {
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	rbac, err := rbacv1client.NewForConfig(config)
	return &cluster{core: core, rbac: rbac, dynamic: client}, err
}

func (c *cluster) seed(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	group.Go(func() error { return c.seedWidgets(ctx) })
	group.Go(func() error { return c.seedTenant(ctx) })
	for _, app := range apps {
		group.Go(func() error { return c.rotateSecret(ctx, app) })
		group.Go(func() error { return c.applyConfigMap(ctx, app, 0) })
	}
	for node := range nodeCount {
		group.Go(func() error { return c.applyNode(ctx, node) })
	}
	for pod := range podCount {
		group.Go(func() error { return c.applyPod(ctx, pod, 0) })
	}
	return group.Wait()
}

func nodeName(node int) string { return "node-" + strconv.Itoa(node+1) }

func podApp(pod int) string { return apps[pod%len(apps)] }

func podName(pod int) string { return fmt.Sprintf("%s-%d", podApp(pod), pod/len(apps)+1) }

// applyNode also renews the node's heartbeat. The node has no address, as it has no kubelet.
func (c *cluster) applyNode(ctx context.Context, node int) error {
	name := nodeName(node)
	object := corev1apply.Node(name).WithLabels(map[string]string{corev1.LabelHostname: name})
	if _, err := c.core.Nodes().Apply(ctx, object, applyOptions); err != nil {
		return err
	}
	ready := corev1apply.NodeCondition().WithType(corev1.NodeReady).WithStatus(corev1.ConditionTrue).WithLastHeartbeatTime(metav1.Now())
	_, err := c.core.Nodes().ApplyStatus(ctx, corev1apply.Node(name).WithStatus(corev1apply.NodeStatus().WithConditions(ready)), applyOptions)
	return err
}

// applyPod binds the pod to its node and reports it running.
func (c *cluster) applyPod(ctx context.Context, pod int, restarts int32) error {
	name, app := podName(pod), podApp(pod)
	image := "example.com/" + app

	spec := corev1apply.PodSpec().WithNodeName(nodeName(pod % nodeCount)).WithContainers(
		corev1apply.Container().WithName(app).WithImage(image).WithEnvFrom(
			corev1apply.EnvFromSource().WithSecretRef(corev1apply.SecretEnvSource().WithName(app)),
			corev1apply.EnvFromSource().WithConfigMapRef(corev1apply.ConfigMapEnvSource().WithName(app))))
	object := corev1apply.Pod(name, namespace).WithLabels(map[string]string{"app": app}).WithSpec(spec)
	if _, err := c.core.Pods(namespace).Apply(ctx, object, applyOptions); err != nil {
		return err
	}

	status := corev1apply.PodStatus().WithPhase(corev1.PodRunning).WithContainerStatuses(
		corev1apply.ContainerStatus().WithName(app).WithImage(image).WithReady(true).WithRestartCount(restarts).
			WithState(corev1apply.ContainerState().WithRunning(corev1apply.ContainerStateRunning().WithStartedAt(metav1.Now()))))
	_, err := c.core.Pods(namespace).ApplyStatus(ctx, corev1apply.Pod(name, namespace).WithStatus(status), applyOptions)
	return err
}

func (c *cluster) rotateSecret(ctx context.Context, app string) error {
	secret := corev1apply.Secret(app, namespace).WithData(map[string][]byte{"PASSWORD": []byte(rand.Text())})
	_, err := c.core.Secrets(namespace).Apply(ctx, secret, applyOptions)
	return err
}

func (c *cluster) applyConfigMap(ctx context.Context, app string, release int) error {
	configMap := corev1apply.ConfigMap(app, namespace).WithData(map[string]string{"RELEASE": strconv.Itoa(release)})
	_, err := c.core.ConfigMaps(namespace).Apply(ctx, configMap, applyOptions)
	return err
}
