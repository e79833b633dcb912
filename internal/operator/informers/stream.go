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

// reconnect is a reflector's backoff while the server refuses connections or answers 429. A
// reflector may not notice that it has been stopped while it waits, so the cap is low.
var reconnect = wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 4, Cap: 4 * time.Second}

// steadyAfter is how long a watch must last after its list to count as having worked. The retry
// after such a watch is prompt, while retries after shorter ones slow down.
const steadyAfter = time.Second

// run lists and watches for the informer until ctx ends.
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

// A stream connects an informer to client-go. It provides the ListerWatcher that a reflector reads
// from, and is the store that the reflector writes to.
type stream struct {
	informer *informer
	listedAt atomic.Uint64 // the revision of the latest list
	filledAt time.Time     // when a reflector's list ended; only its goroutine uses it
}

// runReflector runs a reflector until ctx ends. It has its own retry loop, because the reflector's
// backs off so far that it could take a minute to notice a new RBAC grant.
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

// IsWatchListSemanticsUnSupported tells client-go when to use a plain list instead of a streamed
// one. A streamed list needs bookmarks, and would not tell runCustom the list's revision. It also
// leaves the watch with a buffer of up to twice the largest object, which would be most of the
// memory of an informer of one name.
func (s *stream) IsWatchListSemanticsUnSupported() bool {
	return s.informer.term.Policy.NoBookmarks || s.informer.term.name != "" || s.informer.kind.pool.options.NewInformer != nil
}

// listerWatcher returns the informer's ListerWatcher. It clears the resourceVersion of every list,
// which makes the list consistent, so that it reflects the writes that were made before it.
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
			// If the resource can be listed but not watched, count that as watching. Repeated lists
			// then keep the informer current.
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

// newEntry makes an entry of an object, unless Transformer has already done so.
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
		// An event that is no newer than the latest list may be an item of that list. Those come in
		// no order, so its revision says nothing about progress.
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
