package bulk

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

const (
	// renewalTime is how long a refused credential is tried again. client-go reads a
	// token file once a minute.
	renewalTime = 90 * time.Second
	// healthyTime is how long a quiet stream must last to reset the backoff.
	healthyTime = 10 * time.Second
	// maxStateRestarts bounds how often a partly delivered initial state is fetched again.
	maxStateRestarts = 3
)

// errStateDropped takes the place of a 410 that a new initial state may make good, as
// when the consumer was late to start reading.
var errStateDropped = errors.New("the rest of the initial state was dropped")

func expired(cause string) error {
	return apierrors.NewResourceExpired(cause + "; start again from the current state")
}

// newBackoff returns the pauses before each attempt to resume, up to 5 to 10 s.
func newBackoff() wait.Backoff {
	return wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Jitter: 1, Cap: 5 * time.Second, Steps: math.MaxInt32}
}

// Watch starts a watch, or returns why the server refused it or could not be reached.
// Its objects are *unstructured.Unstructured. Bookmarks are delivered only if the
// operation allows them.
//
// After a disconnect, an expired credential or a failure of the server, the watch
// resumes by itself from its last resourceVersion. Where it cannot, it ends with an
// Error event that holds a *metav1.Status. Code 410 means that changes were missed:
// forget what the watch has told, and start again from the current state.
//
// It ends with no such event on Stop or Close, when ctx ends, and after the
// operation's TimeoutSeconds, which count from this call.
func (c *Client) Watch(ctx context.Context, operation v1alpha1.GetOperation) (watch.Interface, error) {
	op, malformed := c.prepare(operation)
	if malformed != nil {
		return nil, malformed
	}
	ctx, finish, err := c.begin(ctx)
	if err != nil {
		return nil, err
	}

	w := newWatcher(c, op)
	ctx, w.stop = context.WithCancel(ctx)
	stream, err := w.open(ctx, w.op.Options)
	if err != nil {
		finish()
		return nil, err
	}
	go func() {
		defer finish()
		defer close(w.events)
		if err := w.run(ctx, stream); err != nil {
			w.send(ctx, watch.Event{Type: watch.Error, Object: statusOf(err)})
		}
	}()
	return w, nil
}

// A watcher joins a series of streams into one watch. Each stream is a plain request,
// which the client's transport puts on the socket if the server has one.
type watcher struct {
	client   *Client
	op       v1alpha1.GetOperation
	deadline time.Time // zero for none
	events   chan watch.Event
	stop     context.CancelFunc

	position      position
	backoff       wait.Backoff
	stateRestarts int
	refusedSince  time.Time // of the 401s since the last healthy stream
}

func newWatcher(c *Client, op v1alpha1.GetOperation) *watcher {
	if op.Name != "" {
		byName := fields.OneTermEqualSelector(metav1.ObjectNameField, op.Name).String()
		if op.Options.FieldSelector != "" {
			byName += "," + op.Options.FieldSelector
		}
		op.Name, op.Options.FieldSelector = "", byName
	}
	w := &watcher{client: c, op: op, events: make(chan watch.Event), position: startOf(&op.Options), backoff: newBackoff()}
	if seconds := op.Options.TimeoutSeconds; seconds != nil && *seconds > 0 {
		w.deadline = time.Now().Add(time.Duration(min(*seconds, math.MaxInt32)) * time.Second)
	}
	return w
}

func (w *watcher) ResultChan() <-chan watch.Event { return w.events }
func (w *watcher) Stop()                          { w.stop() }

func (w *watcher) open(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	op := w.op
	op.Options = options
	op.Options.Watch, op.Options.AllowWatchBookmarks = true, true
	return w.client.plainRequest(&op).Watch(ctx)
}

// run returns the error with which the watch ends, if it has one.
func (w *watcher) run(ctx context.Context, stream watch.Interface) error {
	cause := w.relay(ctx, stream)
	for ctx.Err() == nil {
		if cause != nil && !w.mayPass(cause) {
			return cause
		}
		if cause == nil && w.timedOut() {
			return w.timeoutError()
		}
		if w.position.isLost() {
			return expired("the watch broke with no resourceVersion to resume from")
		}
		klog.FromContext(ctx).V(2).Info("Resuming a watch", "resource", w.op.Resource.Resource, "namespace", w.op.Namespace, "cause", cause)
		if w.pause(ctx); w.timedOut() {
			return w.timeoutError()
		}
		cause = w.resume(ctx)
	}
	return nil
}

// timeoutError keeps a timeout from passing part of an initial state off as the whole.
func (w *watcher) timeoutError() error {
	if w.position.phase == inState {
		return expired("the watch timed out before its initial state was complete")
	}
	return nil
}

// resume opens and relays the next stream, and returns the error that ended it, if any.
func (w *watcher) resume(ctx context.Context) error {
	options := w.op.Options
	w.position.apply(&options)
	if !w.deadline.IsZero() {
		options.TimeoutSeconds = new(max(1, int64(math.Ceil(time.Until(w.deadline).Seconds()))))
	}
	stream, err := w.open(ctx, options)
	if err != nil {
		return err
	}
	if w.position.phase == inState {
		if w.stateRestarts++; w.stateRestarts > maxStateRestarts || !w.position.catchUp(stream) {
			stream.Stop()
			return expired("the watch broke during its initial state, which could not be completed")
		}
	}
	return w.relay(ctx, stream)
}

// relay passes on the events of a stream, and returns the error that ended it, if any.
func (w *watcher) relay(ctx context.Context, stream watch.Interface) error {
	defer stream.Stop()
	start, from := time.Now(), w.position
	defer func() {
		if w.position != from || time.Since(start) >= healthyTime {
			w.backoff, w.refusedSince = newBackoff(), time.Time{}
		}
	}()

	for event := range stream.ResultChan() { // closed when ctx ends
		if event.Type == watch.Error {
			err := apierrors.FromObject(event.Object)
			if apierrors.IsResourceExpired(err) && w.position.phase == inState && w.stateRestarts < maxStateRestarts {
				return errStateDropped
			}
			return err
		}
		object, ok := event.Object.(*unstructured.Unstructured)
		if !ok {
			return fmt.Errorf("the server sent a %T in a %s event", event.Object, event.Type)
		}
		w.position.advance(event.Type, object) // before the consumer owns the object
		if event.Type != watch.Bookmark || w.op.Options.AllowWatchBookmarks {
			w.send(ctx, event)
		}
		if ctx.Err() != nil {
			break
		}
	}
	return nil
}

func (w *watcher) send(ctx context.Context, event watch.Event) {
	select {
	case w.events <- event:
	case <-ctx.Done():
	}
}

// mayPass reports whether a later attempt could succeed after err.
func (w *watcher) mayPass(err error) bool {
	switch code := statusOf(err).Code; code {
	case http.StatusUnauthorized:
		if w.refusedSince.IsZero() {
			w.refusedSince = time.Now()
		}
		return w.client.renewable && time.Since(w.refusedSince) < renewalTime
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return true
	default:
		return code >= http.StatusInternalServerError
	}
}

// pause waits out the backoff.
func (w *watcher) pause(ctx context.Context) {
	delay := w.backoff.Step()
	if !w.deadline.IsZero() {
		delay = min(delay, time.Until(w.deadline))
	}
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
}

func (w *watcher) timedOut() bool { return !w.deadline.IsZero() && !time.Now().Before(w.deadline) }

// statusOf counts an error that is not the server's, such as a lost connection, as a 500.
func statusOf(err error) *metav1.Status {
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		failure = apierrors.NewInternalError(err)
	}
	return &failure.ErrStatus
}
