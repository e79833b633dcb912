// Package follow keeps up with a small resource that decides how others are
// served, such as CustomResourceDefinitions or RBAC.
//
// It differs from an informer in three ways. It returns within a second of the
// server, where an informer backs off for up to a minute. It never resumes a watch
// but starts from a new, consistent list: client-go reports a lost connection as a
// clean end, and a restored etcd would leave a resumed watch waiting silently for a
// resourceVersion of the past. And being forbidden counts as having started.
package follow

import (
	"context"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"k8s.io/klog/v2"
)

const (
	retryInterval             = 400 * time.Millisecond
	maxForbiddenRetryInterval = 30 * time.Second
)

// An Object is a pointer to a Kubernetes object.
type Object interface {
	runtime.Object
	metav1.Object
}

// A Client lists and watches one resource, as client-go's typed and dynamic clients do.
type Client[List runtime.Object] interface {
	List(ctx context.Context, options metav1.ListOptions) (List, error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
}

// A Handler is told about a resource. Its functions are called one at a time.
type Handler[T Object] struct {
	// Set is called for an object that was added or may have changed.
	Set func(T)
	// Delete is called for an object that is gone.
	Delete func(cache.ObjectName)
	// Started is called once: after the first list, or when that is forbidden.
	Started func()
	// Following, if set, is called with true after each list, and with false when the watch
	// that followed it has ended. In between, the handler hears of every change.
	Following func(bool)
}

// Run tells h about the objects that fieldSelector selects, until ctx ends.
func Run[T Object, List runtime.Object](ctx context.Context, client Client[List], fieldSelector string, h Handler[T]) {
	h.Started = sync.OnceFunc(h.Started)
	if h.Following == nil {
		h.Following = func(bool) {}
	}
	f := &follower[T, List]{client: client, fieldSelector: fieldSelector, handler: h}
	var forbiddenSince time.Time
	for {
		rv, err := f.list(ctx)
		if err == nil {
			h.Following(true)
			h.Started()
			err = f.watch(ctx, rv)
			h.Following(false)
		}

		delay := retryInterval
		if apierrors.IsForbidden(err) {
			h.Started()
			if forbiddenSince.IsZero() {
				forbiddenSince = time.Now()
			}
			// A server that is starting forbids everything for a few seconds.
			delay = min(max(delay, time.Since(forbiddenSince)/10), maxForbiddenRetryInterval)
		} else {
			forbiddenSince = time.Time{}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(delay, 0.5)):
			klog.FromContext(ctx).V(2).Info("Listing again", "err", err)
		}
	}
}

// A follower passes objects on to a handler, and keeps only their names.
type follower[T Object, List runtime.Object] struct {
	client        Client[List]
	fieldSelector string
	handler       Handler[T]
	names         sets.Set[cache.ObjectName]
}

// list tells the handler of the current state, and returns its resourceVersion.
func (f *follower[T, List]) list(ctx context.Context) (string, error) {
	list, _, err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return f.client.List(ctx, options)
	}).ListWithAlloc(ctx, metav1.ListOptions{FieldSelector: f.fieldSelector})
	if err != nil {
		return "", err
	}

	previous := f.names
	f.names = sets.New[cache.ObjectName]()
	if err := meta.EachListItemWithAlloc(list, func(item runtime.Object) error { return f.apply(watch.Added, item) }); err != nil {
		f.names = f.names.Union(previous)
		return "", err
	}
	for name := range previous.Difference(f.names) {
		f.handler.Delete(name)
	}
	return meta.NewAccessor().ResourceVersion(list)
}

// watch tells the handler of the changes after rv, until the watch ends.
func (f *follower[T, List]) watch(ctx context.Context, rv string) error {
	// Bookmarks keep a proxy from taking a quiet watch for a dead one.
	w, err := f.client.Watch(ctx, metav1.ListOptions{FieldSelector: f.fieldSelector, ResourceVersion: rv, AllowWatchBookmarks: true})
	if err != nil {
		return err
	}
	defer w.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case event, open := <-w.ResultChan():
			if !open {
				return nil
			}
			if err := f.apply(event.Type, event.Object); err != nil {
				return err
			}
		}
	}
}

func (f *follower[T, List]) apply(t watch.EventType, o runtime.Object) error {
	switch object, ok := o.(T); {
	case t == watch.Error:
		return apierrors.FromObject(o)
	case !ok:
		return fmt.Errorf("the server sent a %T, not a %T", o, object)
	case t == watch.Deleted:
		f.names.Delete(cache.MetaObjectToName(object))
		f.handler.Delete(cache.MetaObjectToName(object))
	case t != watch.Bookmark:
		f.names.Insert(cache.MetaObjectToName(object))
		f.handler.Set(object)
	}
	return nil
}
