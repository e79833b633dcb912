// Package authority gives the gateway a CA of its own at run time, so that the chart has no key in
// it and renders the same every time.
//
// The CA is in a Secret, which the first replica to start makes and the others read. Each replica
// issues its own serving certificate, whose key never leaves its memory, and any of them puts the CA
// where clients look for it. What they write depends only on what is in the cluster, so they agree.
//
// The main hazard is replacing a CA, since every injected pod then stops trusting the gateway. So
// one that is stored is never overwritten, not even if it is unusable, and one that is deleted is
// stored again from memory.
package authority

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/install"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

const (
	// startTimeout is how long a replica waits for its Service and its roles, which kubectl apply may
	// create after the Deployment.
	startTimeout   = time.Minute
	requestTimeout = 10 * time.Second
	// checkInterval is for renewal. Changes in the cluster are watched.
	checkInterval = time.Hour
	// pause is the least time between two rounds.
	pause = time.Second
)

// Options configure a Keeper. Each field is a flag of kubefan serve, which says what it means.
type Options struct {
	Secret string // no Keeper is wanted if this is empty
	Hosts  []string

	NodeService, APIService, WebhookConfiguration string
}

// A Keeper keeps the CA, and all that is made from it, up to date.
type Keeper struct {
	options Options
	service types.NamespacedName
	client  kubernetes.Interface
	dynamic dynamic.Interface

	ca      *signer // used only by Start, and then by Run
	serving atomic.Pointer[tls.Certificate]
}

// New returns a keeper for the gateway behind that Service. It does not contact the cluster.
func New(config *rest.Config, service types.NamespacedName, options Options) (k *Keeper, err error) {
	k = &Keeper{options: options, service: service}
	config = rest.CopyConfig(config)
	if k.dynamic, err = dynamic.NewForConfig(config); err != nil {
		return nil, err
	}
	config.Timeout, config.QPS = requestTimeout, -1 // pause limits the rate
	k.client, err = kubernetes.NewForConfig(config)
	return k, err
}

// Certificate returns the gateway's serving certificate. There is one once Start has succeeded.
func (k *Keeper) Certificate() *tls.Certificate { return k.serving.Load() }

// Start reads or makes the CA, and issues the first certificate.
func (k *Keeper) Start(ctx context.Context) (failure error) {
	_ = wait.PollUntilContextTimeout(ctx, pause, startTimeout, true, func(context.Context) (bool, error) {
		_, failure = k.keepCertificate(ctx)
		_, unusable := errors.AsType[unusableError](failure)
		return failure == nil || unusable, nil
	})
	return failure
}

// Run follows the cluster until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var watches sync.WaitGroup
	defer watches.Wait()
	changed := wakeup.New()
	retries := wait.Backoff{Duration: pause, Factor: 2, Steps: math.MaxInt, Cap: time.Minute}
	retry := retries
	for _, object := range k.objects() {
		watches.Go(func() { k.watch(ctx, object, changed) })
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		service, err := k.keepCertificate(ctx)
		if err == nil {
			err = k.publish(ctx, service)
		}
		next := checkInterval
		if err == nil {
			retry = retries
		} else if next = retry.Step(); ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot keep the CA and its certificates up to date, and will try again")
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(next):
		}
	}, pause)
}

// keepCertificate issues a serving certificate if the CA or the Service's addresses have changed,
// or if it is due. It returns the Service.
func (k *Keeper) keepCertificate(ctx context.Context) (*corev1.Service, error) {
	if err := k.keepCA(ctx); err != nil {
		return nil, fmt.Errorf("cannot keep a CA in the Secret %s/%s: %w", k.service.Namespace, k.options.Secret, err)
	}
	service, err := k.client.CoreV1().Services(k.service.Namespace).Get(ctx, k.service.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot read the Service %s: %w", k.service, err)
	}
	hosts := slices.Concat(serviceNames(k.service), clusterIPs(service), k.options.Hosts)
	if current := k.serving.Load(); current != nil && k.ca.vouchesFor(current.Leaf, hosts) {
		return service, nil
	}
	issued, err := k.ca.issue("kubefan-gateway", hosts)
	if err != nil {
		return nil, err
	}
	certificate, err := issued.parse()
	if err != nil {
		return nil, err
	}
	k.serving.Store(certificate)
	return service, nil
}

func serviceNames(service types.NamespacedName) []string {
	return []string{install.ServiceHost(service), install.ServiceHost(service) + ".cluster.local"}
}

func clusterIPs(service *corev1.Service) []string {
	return slices.DeleteFunc(slices.Clone(service.Spec.ClusterIPs), func(ip string) bool { return ip == corev1.ClusterIPNone })
}
