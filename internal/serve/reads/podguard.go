package reads

import (
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A podGuard ends a pod's reading of its node's view when the pod is gone. Its token
// would outlive it by up to a lease.
type podGuard struct {
	subscription *mirror.Subscription
	gone         error
}

// guardPod fails unless the pod exists, with that UID and on that node.
func (rd *read) guardPod(pod *access.BoundPod) (*podGuard, error) {
	resource := rd.Catalog.Lookup(corev1.SchemeGroupVersion.WithResource("pods"))
	if resource == nil {
		return nil, upstream.Unavailable(errors.New("its discovery lacks pods"))
	}
	pods, err := rd.Views.Open(rd.Context(), pod.Node, resource, wire.Protobuf, rd.Arrived)
	if err != nil {
		return nil, err
	}
	itself, err := selector.New(resource.Schema, pod.Namespace, nil, fields.SelectorFromSet(fields.Set{"metadata.name": pod.Name, "spec.nodeName": pod.Node}))
	if err != nil {
		return nil, err
	}
	guard := &podGuard{gone: apierrors.NewForbidden(rd.resource.GroupResource(), rd.Info.Name,
		fmt.Errorf("the caller's pod %s/%s no longer exists on the node %s", pod.Namespace, pod.Name, pod.Node))}

	for proven := pods.Feed == nil; ; proven = true {
		state, err := pods.Mirror.Snapshot(itself, mirror.Latest)
		if err != nil {
			return nil, err
		}
		if found := state.List("", 1); len(found) == 1 && wire.ProtobufUID(found[0]) == pod.UID {
			wake := rd.Wake
			if wake == nil {
				wake = func() {}
			}
			guard.subscription, err = pods.Mirror.Subscribe(itself, state.RV, wake)
			if err != nil {
				return nil, mirror.ErrClosed
			}
			return guard, nil
		}
		if proven {
			return nil, guard.gone
		}
		// The pod may be newer than the mirror.
		if err := pods.Feed.Freshen(rd.Context(), rd.Arrived); err != nil {
			return nil, err
		}
	}
}

// check returns why the caller may read no more, or nil. A nil guard has no objection.
func (g *podGuard) check() error {
	if g == nil {
		return nil
	}
	var buffer [4]mirror.Event
	for {
		events, more, err := g.subscription.Read(buffer[:0], time.Now())
		for _, e := range events {
			if e.Type == watch.Deleted {
				return g.gone
			}
		}
		if err != nil {
			return apierrors.NewResourceExpired("kubefan is refilling its mirror of pods")
		}
		if !more {
			return nil
		}
	}
}

func (g *podGuard) close() {
	if g != nil {
		g.subscription.Close()
	}
}
