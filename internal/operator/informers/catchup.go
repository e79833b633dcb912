package informers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

const (
	// maxCompared is the size up to which listing an informer's metadata is better than
	// waiting for a probe.
	maxCompared = 500
	// maxRequests bounds the requests that one caller has in flight.
	maxRequests  = 8
	tidyInterval = time.Minute
)

// CatchUp returns once the selection's handlers have been told of the state at some moment
// after the call began. With several terms, a deletion that is being confirmed may follow.
func (s *Selection) CatchUp(ctx context.Context) error {
	for {
		sources := map[*informer]bool{}
		err := s.kind.await(ctx, func() (bool, error) {
			if s.kind.resource.Load() == nil {
				return false, s.kind.notServed()
			}
			clear(sources)
			for _, b := range s.bindings {
				sources[b.source] = true
			}
			return s.ready("")
		})
		if err != nil {
			return err
		}

		group, groupCtx := errgroup.WithContext(ctx)
		group.SetLimit(maxRequests)
		for i := range sources {
			group.Go(func() error { return i.catchUp(groupCtx) })
		}
		err = group.Wait()
		s.kind.mu.RLock()
		moved := len(s.bindings) == 0 && len(sources) > 0 || slices.ContainsFunc(s.bindings, func(b *binding) bool { return !sources[b.source] })
		s.kind.mu.RUnlock()
		switch {
		case moved || errors.Is(err, ErrStopped) && !s.IsStopped(): // what was caught up with is not what feeds it
		case err != nil:
			return err
		default:
			return s.drain(ctx)
		}
	}
}

// known is the revision up to which the informer's objects, if not its events, are complete.
func (i *informer) known() revision { return max(i.progress, i.verified) }

// catchUp returns once the informer holds the state at some moment after the call began.
func (i *informer) catchUp(ctx context.Context) error {
	k := i.kind
	k.mu.RLock()
	writes, heard, large := k.writes, i.heard, i.objects.count("") > maxCompared
	k.mu.RUnlock()

	list := func(filter selector.Filter) (*metav1.PartialObjectMetadataList, error) {
		list, err := i.metadataAt.list(ctx, filter, metav1.ListOptions{})
		switch {
		case apierrors.IsNotFound(err):
			return nil, fmt.Errorf("%w: %w", k.notServed(), err)
		case err != nil:
			return nil, err
		case revisionOf(list) < heard:
			i.update(func() { i.relist() })
			return nil, fmt.Errorf("the server's revision has gone back from %d to %d", heard, revisionOf(list))
		}
		return list.(*metav1.PartialObjectMetadataList), nil
	}
	resolveWrites := func() {
		i.update(func() {
			for key := range i.unsure.in("") {
				i.resolveDoubt(key, writes)
			}
			i.forgetWrites()
		})
	}

	if large {
		// With a namespace as well as a name, the server reads one key rather than all.
		key := types.NamespacedName{Name: "kubefan-barrier"}
		if i.resource.namespaced {
			key.Namespace = cmp.Or(i.demand.namespace, metav1.NamespaceDefault)
		}
		barrier, err := list(only(i.demand.Filter, key))
		if err != nil {
			return err
		}
		if i.reach(ctx, revisionOf(barrier)) == nil {
			resolveWrites()
			return nil
		}
	}
	current, err := list(i.demand.Filter)
	if err != nil {
		return err
	}
	at := revisionOf(current)
	err = i.await(ctx, func() bool {
		if at != 0 && i.progress >= at {
			return true
		}
		equal := i.equals(current)
		if equal {
			i.verified = max(i.verified, at)
			i.forgetAssumptions(at)
		}
		return equal
	})
	if err == nil {
		resolveWrites()
	}
	return err
}

func (i *informer) equals(list *metav1.PartialObjectMetadataList) bool {
	if i.objects.count("") != len(list.Items) {
		return false
	}
	for n := range list.Items {
		listed := &list.Items[n]
		if e := i.objects.get(keyOf(listed)); e == nil || e.metadata.GetResourceVersion() != listed.ResourceVersion {
			return false
		}
	}
	return true
}

// keepTidy frees what is kept only until the informer has come further. Where no bookmark
// takes it further, or a write's revision is unknown, it has to catch up for that.
func (i *informer) keepTidy(ctx context.Context) {
	var progress revision
	for sleep(ctx, tidyInterval) {
		var waiting bool
		i.update(func() {
			i.forgetWrites()
			stalled := i.progress == progress
			progress = i.progress
			waiting = len(i.unsure) > 0 || stalled && len(i.ahead) > 0
			for _, b := range i.bindings.all() {
				maps.DeleteFunc(b.departed, func(_ types.NamespacedName, r revision) bool { return r <= b.source.known() })
				waiting = waiting || stalled && len(b.departed) > 0
			}
			waiting = waiting && i.usable()
		})
		if waiting {
			attempt, cancel := context.WithTimeout(ctx, tidyInterval)
			_ = i.catchUp(attempt) // the next round tries again
			cancel()
		}
	}
}
