package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubefan/kubefan/internal/sandbox"
)

const (
	// collectorQPS limits both collectors' reads of owners and their writes.
	collectorQPS, collectorBurst = 500, 100
	controllerManagerNote        = "The first figure is that of kube-controller-manager, running only its garbage collector."
)

// besideControllerManager runs a comparison with kube-controller-manager. Its own cluster keeps the
// collectors away from the other scenarios' pods, whose owners do not exist.
func besideControllerManager(run func(context.Context, *rig) (result, error)) func(context.Context, *rig) (result, error) {
	return func(ctx context.Context, r *rig) (res result, err error) {
		if _, err := sandbox.EnsureControllerManager(ctx, nil); err != nil {
			return res, err
		}
		res, err = onOwnCluster(run)(ctx, r)
		res.note(controllerManagerNote)
		return res, err
	}
}

// onEachCollector runs work beside kube-controller-manager, and then beside kubefan gc.
func onEachCollector[T any](ctx context.Context, r *rig, work func(*server) (T, error)) (theirs, ours T, err error) {
	both, err := onEach(ctx, work, r.controllerManager, r.collector)
	if err != nil {
		return theirs, ours, err
	}
	return both[0], both[1], nil
}

func (r *rig) controllerManager(ctx context.Context) (*server, error) {
	// It doubles --kube-api-qps for its collector.
	client, err := r.sandbox.StartGarbageCollector(ctx, nil, r.sandbox.Admin(),
		fmt.Sprint("--kube-api-qps=", collectorQPS/2), fmt.Sprint("--kube-api-burst=", collectorBurst))
	if err != nil {
		return nil, err
	}
	return r.awaitCollecting(ctx, "kube-controller-manager", client)
}

func (r *rig) collector(ctx context.Context) (*server, error) {
	client, err := r.sandbox.StartClient(r.sandbox.Admin(), r.path("kubefan"), "gc",
		fmt.Sprint("--kube-api-qps=", collectorQPS), fmt.Sprint("--kube-api-burst=", collectorBurst))
	if err != nil {
		return nil, err
	}
	return r.awaitCollecting(ctx, "kubefan gc", client)
}

// awaitCollecting returns once a collector has read the pods, and finished a foreground deletion of one.
func (r *rig) awaitCollecting(ctx context.Context, name string, client *sandbox.Client) (*server, error) {
	s := &server{name: name, pid: client.PID(), stop: func() string {
		if err := client.Kill(); err != nil {
			return err.Error()
		}
		return ""
	}}
	pods := r.admin.CoreV1().Pods(metav1.NamespaceDefault)
	canary, err := pods.Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "canary"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}, metav1.CreateOptions{})
	if err == nil {
		err = pods.Delete(ctx, canary.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)})
	}
	if err == nil {
		err = awaitGone(ctx, func(ctx context.Context) error {
			_, err := pods.Get(ctx, canary.Name, metav1.GetOptions{})
			return err
		})
	}
	if err != nil {
		return nil, fmt.Errorf("%s did not start collecting: %w\n%s", name, err, s.stop())
	}
	return s, nil
}

// awaitGone polls until get answers 404.
func awaitGone(ctx context.Context, get func(context.Context) error) error {
	return wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		err := get(ctx)
		if apierrors.IsNotFound(err) {
			return true, nil
		}
		return false, err
	})
}

func ownedBy(owner metav1.Object, apiVersion, kind string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: owner.GetName(), UID: owner.GetUID()}}
}
