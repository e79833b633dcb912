package informers

import (
	"context"
	"errors"
	"sync"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
)

// runCustom takes the changes from an informer of the user's making, which applies the
// transform itself and passes on no bookmarks.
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
			i.listed, i.watching = true, i.watching || i.err == nil // it need not use our watch at all
		})
	}
}

// failCustom keeps the first list, since a custom informer does not say when it has another.
func (s *stream) failCustom(ctx context.Context, reflector *cache.Reflector, err error) {
	i := s.informer
	var listed bool
	i.update(func() { listed = i.listed })
	s.fail(ctx, reflector, err)
	i.update(func() { i.listed = i.listed || listed })
}
