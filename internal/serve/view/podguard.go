package view

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A podGuard ends a pod's reading of its node's view as soon as the pod is gone. An open
// watch would otherwise last until its lease is next reviewed.
type podGuard struct {
	subscription feed.Subscription // to that one pod
	whenGone     error
	objection    error
}

// guardPod fails unless the pod exists, with that UID and on that node.
func (v *NodeViews) guardPod(ctx context.Context, pod *boundPod, read Read) (*podGuard, error) {
	resource := v.Catalog.Lookup(Pods.WithVersion("v1"))
	if resource == nil {
		return nil, upstream.Unavailable(errors.New("its discovery lacks pods"))
	}
	pods, err := v.Objects.Source(ctx, pod.node, Read{Resource: resource, Encoding: wire.Protobuf})
	if err != nil {
		return nil, err
	}
	itself, err := selector.New(resource.Schema, pod.namespace, nil, fields.SelectorFromSet(fields.Set{"metadata.name": pod.name, "spec.nodeName": pod.node}))
	if err != nil {
		return nil, err
	}
	guard := &podGuard{whenGone: apierrors.NewForbidden(read.Resource.GroupResource(), read.Info.Name,
		fmt.Errorf("the caller's pod %s/%s no longer exists on the node %s", pod.namespace, pod.name, pod.node))}
	wake := read.Wake
	if wake == nil {
		wake = func() {}
	}

	// The pod may be newer than what the source holds, so its absence needs a proof.
	for _, want := range []feed.Freshness{{Match: feed.Any}, {Match: feed.Current, Arrived: read.Arrived, Selector: itself}} {
		if err := pods.WaitFresh(ctx, want); err != nil {
			return nil, err
		}
		state, err := pods.Snapshot(itself, want)
		if err != nil {
			return nil, err
		}
		if found := state.List("", 1); len(found) == 1 && wire.ProtobufUID(found[0]) == pod.uid {
			if guard.subscription, err = pods.Subscribe(itself, state, wake); err != nil {
				return nil, mirror.ErrClosed
			}
			return guard, nil
		}
	}
	return nil, guard.whenGone
}

func (g *podGuard) Check() error {
	var buffer [4]mirror.Event
	for more := true; more && g.objection == nil; {
		var events []mirror.Event
		var err error
		events, more, err = g.subscription.Read(buffer[:0], time.Now())
		if slices.ContainsFunc(events, func(e mirror.Event) bool { return e.Type == watch.Deleted }) {
			g.objection = g.whenGone
		} else if err != nil {
			g.objection = apierrors.NewResourceExpired("kubefan is refilling its mirror of pods")
		}
	}
	return g.objection
}

func (g *podGuard) Close() { g.subscription.Close() }
