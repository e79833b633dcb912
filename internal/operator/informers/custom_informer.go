package informers

import (
	"context"
	"errors"
	"sync"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
)

// runCustom fills the informer from a client-go informer made by Options.NewInformer, until ctx
// ends. That informer applies the transform itself, and does not pass bookmarks on.
func (s *stream) runCustom(ctx context.Context, example Object) {
	i := s.informer
	custom := i.kind.pool.options.NewInformer(s.listerWatcher(), example, i.term.Policy.Resync,
		cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	receive := func(object any, describe func(*entry) change) {
		if e, err := newEntry(object, i.term.form, nil); err != nil {
			utilruntime.HandleErrorWithContext(ctx, err, "Dropped an event")
		} else {
			s.apply(describe(e))
		}
	}
	registration, err := custom.AddEventHandlerWithResyncPeriod(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(object any, initial bool) {
			receive(object, func(e *entry) change { return change{key: e.key(), new: e, revision: e.revision, initial: initial} })
		},
		UpdateFunc: func(_, object any) {
			receive(object, func(e *entry) change { return change{key: e.key(), new: e, revision: e.revision} })
		},
		DeleteFunc: func(object any) {
			if unknown, ok := object.(cache.DeletedFinalStateUnknown); ok {
				receive(unknown.Obj, func(e *entry) change { return change{key: e.key(), revision: revision(s.listedAt.Load())} })
			} else {
				receive(object, func(e *entry) change { return change{key: e.key(), last: e, revision: e.revision} })
			}
		},
	}, 0)
	if err := errors.Join(err, custom.SetTransform(i.term.Policy.Transform), custom.SetWatchErrorHandlerWithContext(s.failCustom)); err != nil {
		i.fail(setupError{err})
		return
	}

	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { custom.RunWithContext(ctx) })
	select {
	case <-ctx.Done():
	case <-registration.HasSyncedChecker().Done():
		i.update(func() {
			i.advanceTo(revision(s.listedAt.Load()))
			// A custom informer need not use our ListerWatcher, so we may never see it watch.
			i.listed, i.watching = true, i.watching || i.err == nil
		})
	}
}

// failCustom records a failure but leaves the informer marked as listed. A custom informer does not
// tell us when it has listed again, so nothing would ever set that mark back.
func (s *stream) failCustom(ctx context.Context, reflector *cache.Reflector, err error) {
	i := s.informer
	var listed bool
	i.update(func() { listed = i.listed })
	s.fail(ctx, reflector, err)
	i.update(func() { i.listed = i.listed || listed })
}
