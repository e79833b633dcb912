package top

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/inject"
	"github.com/kubefan/kubefan/internal/kube/install"
)

// gatewayLabels are on the objects that the chart makes for a gateway.
var gatewayLabels = labels.Set{"app.kubernetes.io/name": "kubefan", "app.kubernetes.io/component": "gateway"}

const instanceLabel = "app.kubernetes.io/instance"

// A chartInstall reads the status of every replica of a gateway, through port-forwards of its cluster.
// It is not safe for concurrent use.
type chartInstall struct {
	config  *rest.Config
	client  kubernetes.Interface
	gateway *inject.Gateway
	pods    labels.Selector

	tunnels map[types.UID]*tunnel

	bypassing    []bypassingPod
	bypassingErr error
	bypassingAt  time.Time
}

// findInstall takes the gateway that the options name, or else the one that the cluster has.
func findInstall(ctx context.Context, config *rest.Config, o Options) (_ *chartInstall, err error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst, config.ContentType = 50, 100, runtime.ContentTypeProtobuf
	c := &chartInstall{config: config, tunnels: map[types.UID]*tunnel{}}
	if c.client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	name := o.Gateway
	if name == "" {
		if name, err = c.discoverName(ctx); err != nil {
			return nil, err
		}
	}
	parsed, err := install.ParseName("--gateway", name)
	if err != nil {
		return nil, err
	}
	published, err := c.client.CoreV1().ConfigMaps(parsed.Namespace).Get(ctx, parsed.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("%s is not a kubefan gateway, and has no install %s (%w); name one with --gateway, --context or --server", config.Host, name, err)
	}
	c.pods = labels.SelectorFromSet(labels.Merge(gatewayLabels, labels.Set{instanceLabel: published.Labels[instanceLabel]}))
	c.gateway, err = inject.Find(ctx, c.client, config, name, o.GatewayCAFile)
	return c, err
}

// discoverName looks for the chart's ClusterRoleBindings. The user's credentials will be sent to what
// it finds, so it must not go by objects that the owner of any namespace could make.
func (c *chartInstall) discoverName(ctx context.Context) (string, error) {
	bindings, err := c.client.RbacV1().ClusterRoleBindings().List(ctx, metav1.ListOptions{LabelSelector: gatewayLabels.String()})
	if apierrors.IsForbidden(err) {
		return install.DefaultName, nil
	} else if err != nil {
		return "", fmt.Errorf("cannot look for a gateway in %s: %w", c.config.Host, err)
	}
	names := sets.New[string]()
	for _, binding := range bindings.Items {
		for _, subject := range binding.Subjects {
			if subject.Kind == rbacv1.ServiceAccountKind && subject.Name == binding.Name { // the Service has that name too
				names.Insert(subject.Namespace + "/" + subject.Name)
			}
		}
	}
	switch found := sets.List(names); {
	case len(found) == 0, names.Has(install.DefaultName):
		return install.DefaultName, nil
	case len(found) == 1:
		return found[0], nil
	default:
		return "", fmt.Errorf("%s has several installs; give --gateway with one of %s", c.config.Host, strings.Join(found, ", "))
	}
}

// fetch fails only if no replica answers. Its tunnels last until ctx ends.
func (c *chartInstall) fetch(ctx context.Context) (*overview, error) {
	name := c.gateway.Name
	pods, err := c.client.CoreV1().Pods(name.Namespace).List(ctx, metav1.ListOptions{LabelSelector: c.pods.String()})
	if err != nil {
		return nil, fmt.Errorf("cannot find the replicas of %s: %w", name, err)
	}
	running := slices.DeleteFunc(pods.Items, hasEnded)
	if len(running) == 0 {
		return nil, fmt.Errorf("the gateway %s has no pods", name)
	}

	all := &overview{Replicas: make([]replica, len(running))}
	tunnels := map[types.UID]*tunnel{}
	var asking sync.WaitGroup
	for i, pod := range running {
		t := cmp.Or(c.tunnels[pod.UID], &tunnel{install: c})
		tunnels[pod.UID] = t
		delete(c.tunnels, pod.UID)
		asking.Go(func() { all.Replicas[i] = t.ask(ctx, &pod) })
	}
	for _, gone := range c.tunnels {
		gone.close()
	}
	c.tunnels = tunnels
	if time.Since(c.bypassingAt) > bypassingInterval {
		c.bypassing, c.bypassingErr = c.findBypassing(ctx)
		c.bypassingAt = time.Now()
	}
	asking.Wait()

	if !slices.ContainsFunc(all.Replicas, func(r replica) bool { return r.Status != nil }) {
		return nil, fmt.Errorf("no replica of %s answers; %s: %s", name, all.Replicas[0].Name, all.Replicas[0].Error)
	}
	all.Status, all.Bypassing = sum(all.Replicas), c.bypassing
	all.Replica = name.String()
	if c.bypassingErr != nil {
		all.BypassingError = c.bypassingErr.Error()
	}
	return all, nil
}

func hasEnded(pod corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
