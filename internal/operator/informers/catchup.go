package informers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

const (
	// maxCompared is the number of objects up to which catchUp lists an informer's metadata and
	// compares it. For more objects, waiting for a probe is cheaper.
	maxCompared = 500
	// maxRequests bounds the requests that one caller has in flight.
	maxRequests = 8
)

// CatchUp returns once the selection's handlers have processed the state that the server had at
// some moment after the call began. If the selection has several terms, a deletion may still be
// pending, and is then reported later.
func (s *Selection) CatchUp(ctx context.Context) error {
	for {
		sources := map[*informer]bool{}
		err := s.kind.await(ctx, func() (bool, error) {
			if s.kind.resource.Load() == nil {
				return false, s.kind.notServed()
			}
			clear(sources)
			for _, sub := range s.subscriptions {
				sources[sub.source] = true
			}
			return s.complete()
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
		moved := len(s.subscriptions) == 0 && len(sources) > 0 || slices.ContainsFunc(s.subscriptions, func(sub *subscription) bool { return !sources[sub.source] })
		s.kind.mu.RUnlock()
		switch {
		case moved || errors.Is(err, ErrStopped) && !s.IsStopped():
			// A subscription has moved to another informer meanwhile, which may be behind. Start
			// again.
		case err != nil:
			return err
		default:
			return s.drain(ctx)
		}
	}
}

// completeUpTo returns the revision up to which the informer's objects are known to be current.
// Unlike progress, it does not promise that every event up to there has been delivered.
func (i *informer) completeUpTo() revision { return max(i.progress, i.comparedAt) }

// catchUp returns once the informer holds the state that the server had at some moment after the
// call began. The unknown writes from before the call are then known.
//
// A small informer lists its objects' metadata, and waits until it has the same objects or has
// passed the list's revision. A large one learns the server's revision and waits for a probe to
// reach it. If the probe fails, it does as a small one does.
func (i *informer) catchUp(ctx context.Context) error {
	k := i.kind
	k.mu.RLock()
	lastWrite, streamed, large := k.lastWrite, i.streamed, i.objects.count("") > maxCompared
	k.mu.RUnlock()

	list := func(filter selector.Filter) (*metav1.PartialObjectMetadataList, error) {
		list, err := i.metadataAt.list(ctx, filter, metav1.ListOptions{})
		switch {
		case apierrors.IsNotFound(err):
			return nil, fmt.Errorf("%w: %w", k.notServed(), err)
		case err != nil:
			return nil, err
		case revisionOf(list) < streamed:
			i.update(i.noteRestore)
			return nil, fmt.Errorf("the server's revision has gone back from %d to %d", streamed, revisionOf(list))
		}
		return list.(*metav1.PartialObjectMetadataList), nil
	}
	resolveWrites := func() {
		i.update(func() {
			for key := range i.unknownWrites.in("") {
				i.markOutcomeKnown(key, lastWrite)
			}
			i.forgetWrites()
		})
	}

	if large {
		// List a name that need not exist, only to learn the current revision. With a namespace as
		// well as a name, the server reads one key rather than all.
		key := types.NamespacedName{Name: "kubefan-barrier"}
		if i.resource.namespaced {
			key.Namespace = cmp.Or(i.term.namespace, metav1.NamespaceDefault)
		}
		barrier, err := list(narrowTo(i.term.Filter, key))
		if err != nil {
			return err
		}
		if i.waitForRevision(ctx, revisionOf(barrier)) == nil {
			resolveWrites()
			return nil
		}
	}
	current, err := list(i.term.Filter)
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
			i.comparedAt = max(i.comparedAt, at)
			i.trimOverlay(at)
		}
		return equal
	})
	if err == nil {
		resolveWrites()
	}
	return err
}

// equals reports whether the informer has exactly the listed objects, at the same resourceVersions.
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
