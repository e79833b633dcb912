// Package follow keeps up with a small resource that decides how others are
// served, such as CustomResourceDefinitions or RBAC.
//
// It differs from an informer in three ways. It returns within a second of the
// server, where an informer backs off for up to a minute. After any failure it
// starts from a new list, so a restored etcd cannot leave it waiting for a
// resourceVersion of the past. And being forbidden counts as having started.
package follow

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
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
}

// Run tells h about the objects that fieldSelector selects, until ctx ends.
func Run[T Object, List runtime.Object](ctx context.Context, client Client[List], fieldSelector string, h Handler[T]) {
	h.Started = sync.OnceFunc(h.Started)
	s := &store[T]{handler: h}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = fieldSelector
			return client.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = fieldSelector
			w, err := client.Watch(ctx, options)
			if err != nil && !apierrors.IsForbidden(err) {
				// A reflector that recognized the error would back off and resume.
				return nil, errors.New(err.Error())
			}
			return w, err
		},
	}
	logger := klog.FromContext(ctx).V(2)
	for delay := retryInterval; ; {
		reflector := cache.NewReflectorWithOptions(source, nil, s, cache.ReflectorOptions{})
		err := reflector.ListAndWatchWithContext(klog.NewContext(ctx, logger))
		if apierrors.IsForbidden(err) {
			h.Started()
			delay = min(2*delay, maxForbiddenRetryInterval)
		} else {
			delay = retryInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(delay, 0.5)):
			logger.Info("Listing again", "err", err)
		}
	}
}

// A store passes a reflector's calls on to a handler, and keeps only names.
type store[T Object] struct {
	handler Handler[T]
	names   map[cache.ObjectName]struct{}
}

func (s *store[T]) Add(obj any) error {
	object, ok := obj.(T)
	if !ok {
		return errors.New("the server sent an object of another type")
	}
	s.names[cache.MetaObjectToName(object)] = struct{}{}
	s.handler.Set(object)
	return nil
}

func (s *store[T]) Update(obj any) error { return s.Add(obj) }

func (s *store[T]) Delete(obj any) error {
	name, err := cache.ObjectToName(obj)
	if err != nil {
		return err
	}
	delete(s.names, name)
	s.handler.Delete(name)
	return nil
}

func (s *store[T]) Replace(objects []any, _ string) error {
	previous := s.names
	s.names = make(map[cache.ObjectName]struct{}, len(objects))
	for _, obj := range objects {
		if err := s.Add(obj); err != nil {
			return err
		}
	}
	for name := range previous {
		if _, ok := s.names[name]; !ok {
			s.handler.Delete(name)
		}
	}
	s.handler.Started()
	return nil
}

func (s *store[T]) Resync() error { return nil }
