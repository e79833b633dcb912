package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// Pods are bound in a namespace of their own, to a node that has no others.
	bindingNamespace = "scheduling"
	bindingNode      = "newcomer"
)

// viewDelay binds pods one after another. Each write is timed to two watches at
// once: of the node's pods on kube-apiserver, and of its Secrets in the view.
func viewDelay(ctx context.Context, r *rig) (res result, err error) {
	pods := r.scaled(10 * updatesPerSecond)
	defer func() { err = errors.Join(err, r.deleteUnboundPods(ctx)) }()
	if err := r.createUnboundPods(ctx, pods); err != nil {
		return res, err
	}
	return on(ctx, r.gateway(), func(s *server) (res result, err error) {
		direct, view, err := measureBindings(ctx, r, s, pods)
		if err != nil {
			return res, err
		}
		p99 := relative(fmt.Sprintf("%d pods are bound: p99 delay of the pod, and of its Secret in the view", pods),
			duration(view.delay(99)), duration(direct.delay(99)), atMost(2))
		p99.direct = duration(direct.delay(99))
		res.add(p99)
		res.note("The median delay, from the start of the write, was %s for the pod and %s for the Secret.", duration(direct.delay(50)), duration(view.delay(50)))
		return res, nil
	})
}

// createUnboundPods gives each pod a Secret of the same name.
func (c *cluster) createUnboundPods(ctx context.Context, n int) error {
	core := c.admin.CoreV1()
	if _, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: bindingNamespace}}, metav1.CreateOptions{}); err != nil {
		return err
	}
	return inParallel(n, 16, func(i int) error {
		pod := newPod(i)
		pod.Namespace, pod.Spec.NodeName = bindingNamespace, ""
		pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: pod.Name}}
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Data: map[string][]byte{"key": make([]byte, 2<<10)}}
		_, secretErr := core.Secrets(bindingNamespace).Create(ctx, secret, metav1.CreateOptions{})
		_, podErr := core.Pods(bindingNamespace).Create(ctx, pod, metav1.CreateOptions{})
		return errors.Join(secretErr, podErr)
	})
}

func (c *cluster) deleteUnboundPods(ctx context.Context) error {
	core, now := c.admin.CoreV1(), *metav1.NewDeleteOptions(0)
	return errors.Join(
		core.Pods(bindingNamespace).DeleteCollection(ctx, now, metav1.ListOptions{}),
		core.Secrets(bindingNamespace).DeleteCollection(ctx, now, metav1.ListOptions{}),
	)
}

// bindPod is an updater. A binding returns no resourceVersion.
func (c *cluster) bindPod(ctx context.Context, pod int) (uint64, error) {
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: podName(pod)}, Target: corev1.ObjectReference{Name: bindingNode}}
	return 0, c.admin.CoreV1().Pods(bindingNamespace).Bind(ctx, binding, metav1.CreateOptions{})
}

func measureBindings(ctx context.Context, r *rig, gateway *server, pods int) (direct, view delivered, err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var watches [2]watch.Interface
	for i, s := range []*server{r.apiServer(), gateway} {
		c, err := s.connect(ctx, s.adminToken)
		if err != nil {
			return direct, view, err
		}
		defer c.close()
		if watches[i], err = c.watchBindings(ctx, s == gateway, fail); err != nil {
			return direct, view, errors.Join(err, context.Cause(ctx))
		}
		defer watches[i].Stop()
	}

	var updates []update
	var arrivals [2]map[string]time.Time
	var group errgroup.Group
	group.Go(func() (err error) {
		if updates, err = updateSteadily(ctx, r.bindPod, pods, pods); err != nil {
			fail(err)
		}
		return err
	})
	for i, w := range watches {
		arrivals[i] = map[string]time.Time{}
		group.Go(func() error {
			for range pods {
				name, err := nextAdded(w)
				if err != nil {
					return err
				}
				arrivals[i][name] = time.Now()
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return direct, view, errors.Join(err, context.Cause(ctx))
	}

	for i, d := range []*delivered{&direct, &view} {
		for _, u := range updates {
			at, arrived := arrivals[i][podName(u.pod)]
			if !arrived {
				return direct, view, fmt.Errorf("a watch did not receive %s", podName(u.pod))
			}
			d.delays = append(d.delays, at.Sub(u.sent))
		}
		slices.Sort(d.delays)
	}
	return direct, view, nil
}

// watchBindings returns a watch that gets an ADDED for each pod that is bound, and is empty so far.
func (c *client) watchBindings(ctx context.Context, inView bool, fail func(error)) (w watch.Interface, err error) {
	var root string
	if inView {
		root = "/views/node/" + bindingNode
	}
	core, err := c.watcher(root, new(atomic.Int64), fail)
	if err != nil {
		return nil, err
	}
	var early []string
	if inView {
		w, early, err = streamingList(ctx, core.Secrets(metav1.NamespaceAll).Watch, "")
	} else {
		w, early, err = streamingList(ctx, core.Pods(metav1.NamespaceAll).Watch, "spec.nodeName="+bindingNode)
	}
	if err == nil && len(early) > 0 {
		err = fmt.Errorf("%s arrived before it was bound", early[0])
	}
	return w, err
}
