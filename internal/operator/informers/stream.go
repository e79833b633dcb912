package informers

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// reconnect paces a reflector while the server refuses connections or asks for patience.
// A reflector does not notice being stopped while it waits, so the cap is low.
var reconnect = wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 4, Cap: 4 * time.Second}

// steadyAfter is how long a watch must outlast its list for the next retry to be prompt.
const steadyAfter = time.Second

// run feeds the informer until ctx ends.
func (i *informer) run(ctx context.Context) {
	k := i.kind
	example, _ := i.term.form.newObject(k.pool.options.Scheme, k.gvk) // Select has checked it

	var pruning sync.WaitGroup
	defer pruning.Wait()
	pruning.Go(func() { i.pruneLoop(ctx) })

	s := &stream{informer: i}
	if k.pool.options.NewInformer != nil {
		s.runCustom(ctx, example)
	} else {
		s.runReflector(ctx, example)
	}
}

// A stream is an informer's face to client-go: a ListerWatcher, and a reflector's store.
type stream struct {
	informer *informer
	listedAt atomic.Uint64 // the revision of the latest list
	filledAt time.Time     // when a reflector's list ended; only its goroutine uses it
}

// runReflector retries by itself, since a reflector would take a minute to notice a grant.
func (s *stream) runReflector(ctx context.Context, example Object) {
	i := s.informer
	backoff := reconnect
	reflector := cache.NewReflectorWithOptions(s.listerWatcher(), example, s, cache.ReflectorOptions{
		Name:    i.term.Filter.String(),
		Backoff: &backoff,
	})
	for failingSince := time.Now(); ; {
		attempt, cancel := context.WithCancel(ctx)
		i.update(func() { i.relist = cancel })
		s.filledAt = time.Time{}
		if err := reflector.ListAndWatchWithContext(attempt); err != nil && attempt.Err() == nil {
			s.fail(ctx, reflector, err)
		}
		cancel()
		if !s.filledAt.IsZero() && time.Since(s.filledAt) > steadyAfter {
			failingSince = time.Now()
		}
		if !sleep(ctx, retryDelay(failingSince)) {
			return
		}
	}
}

func (s *stream) fail(ctx context.Context, reflector *cache.Reflector, err error) {
	s.informer.fail(err)
	s.informer.kind.pool.options.OnWatchError(ctx, reflector, err)
}

// IsWatchListSemanticsUnSupported tells client-go not to stream lists. That takes a
// bookmark, and hides from runCustom where the list ends.
func (s *stream) IsWatchListSemanticsUnSupported() bool {
	return s.informer.term.Policy.NoBookmarks || s.informer.kind.pool.options.NewInformer != nil
}

// listerWatcher reads every list consistently, so that it shows the writes made before it.
func (s *stream) listerWatcher() cache.ListerWatcher {
	i := s.informer
	return cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.ResourceVersion = ""
			list, err := i.objectsAt.list(ctx, i.term.Filter, options)
			if err == nil {
				s.listedAt.Store(uint64(revisionOf(list)))
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.AllowWatchBookmarks = !i.term.Policy.NoBookmarks
			streamsList := options.SendInitialEvents != nil
			if streamsList {
				options.ResourceVersion = ""
			}
			w, err := i.objectsAt.watch(ctx, i.term.Filter, options)
			// A resource that can be listed but not watched is followed by its relists.
			i.update(func() {
				i.watching, i.watchErr = err == nil || !streamsList && apierrors.IsMethodNotSupported(err), err
			})
			return w, err
		},
	}, s)
}

func revisionOf(list runtime.Object) revision {
	resourceVersion, _ := meta.NewAccessor().ResourceVersion(list)
	return parseRevision(resourceVersion)
}

func (s *stream) newEntry(object any) (*entry, error) {
	if e, ok := object.(*entry); ok {
		return e, nil
	}
	return newEntry(object, s.informer.term.form, s.informer.term.Policy.Transform)
}

// Transformer lets a reflector shrink each object of a streamed list as it arrives.
func (s *stream) Transformer() cache.TransformFunc {
	return func(object any) (any, error) { return s.newEntry(object) }
}

func (s *stream) Replace(objects []any, resourceVersion string) (err error) {
	entries := make([]*entry, len(objects))
	for n, object := range objects {
		if entries[n], err = s.newEntry(object); err != nil {
			return err
		}
	}
	at := parseRevision(resourceVersion)
	s.listedAt.Store(uint64(at))
	s.informer.update(func() { s.informer.replace(entries, at) })
	s.filledAt = time.Now()
	return nil
}

func (s *stream) Add(object any) error { return s.Update(object) }

func (s *stream) Update(object any) error {
	e, err := s.newEntry(object)
	if e != nil {
		s.apply(change{key: e.key(), new: e, revision: e.revision})
	}
	return err
}

func (s *stream) Delete(object any) error {
	e, err := s.newEntry(object)
	if e != nil {
		s.apply(change{key: e.key(), last: e, revision: e.revision})
	}
	return err
}

func (s *stream) apply(c change) {
	s.informer.update(func() {
		// What is not newer than the latest list may be part of it, and come out of order.
		if uint64(c.revision) > s.listedAt.Load() {
			s.informer.advanceTo(c.revision)
		}
		s.informer.apply(c)
	})
}

func (s *stream) Bookmark(resourceVersion string) error {
	s.informer.update(func() {
		s.informer.advanceTo(parseRevision(resourceVersion))
		s.informer.forgetWrites()
	})
	return nil
}

func (s *stream) Resync() error { return nil }
