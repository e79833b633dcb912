package get

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/bulk"
	"github.com/kubefan/kubefan/internal/cli"
)

const (
	minRetryDelay = 100 * time.Millisecond
	maxRetryDelay = 10 * time.Second
)

// A watcher sends the changes to the objects of one query. Package bulk resumes a watch wherever
// it can. Where it cannot, as after a 410, the watcher warns the user, reads the query again and
// sends what differs from the objects that were printed.
type watcher struct {
	client  *bulk.Client
	query   query
	inView  bool
	console *cli.Console
	changes chan<- []event // Watch keeps receiving until run returns, so a send needs no select
	printed printedObjects
}

// run watches from a result whose objects have been printed. It returns nil when ctx ends, or
// else an error that trying again would not cure.
func (w *watcher) run(ctx context.Context, from queryResult) error {
	if w.isAbsent(from) {
		w.console.Printf("%s does not exist; waiting for it", w.query)
	}
	backoff := wait.Backoff{Duration: minRetryDelay, Cap: maxRetryDelay, Factor: 2, Jitter: 0.5, Steps: math.MaxInt}
	delay := backoff.DelayFunc()
	// Warn once each time that the watch breaks, and not again for the reads that fail after it.
	for warned := false; ; warned = true {
		err := from.err
		if err == nil || w.isAbsent(from) {
			warned = false
			started := time.Now()
			err = w.watch(ctx, from.resourceVersion)
			if time.Since(started) > maxRetryDelay { // the watch worked for a while, so start the backoff again
				delay = backoff.DelayFunc()
			}
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case isRefusal(err):
			return err
		case !warned:
			w.console.Printf("warning: %s: %v; reading the current state, so changes in between are merged", w.query, err)
		}

		select {
		case <-ctx.Done():
			return nil
		case <-time.After(delay()):
		}
		if from = read(ctx, w.client, w.query); from.err == nil || w.isAbsent(from) {
			w.changes <- w.printed.replace(from.objects)
			from.objects = nil
		}
	}
}

// watch sends changes until it fails.
func (w *watcher) watch(ctx context.Context, resourceVersion string) error {
	operation := w.query.GetOperation
	if w.inView { // a view may refuse to continue a list on another connection, and the socket is one
		resourceVersion = ""
	}
	// The columns of a watch's Tables may come with a bookmark.
	operation.Options.ResourceVersion, operation.Options.AllowWatchBookmarks = resourceVersion, true
	stream, err := w.client.Watch(ctx, operation)
	if err != nil {
		return err
	}
	defer stream.Stop()

	// A get gives no resourceVersion to watch from, and a list would need one more permission. So
	// the watch of a named object starts from the present too. Such a watch has no event for a deletion
	// since the read. Now that it is open, read again to find out.
	if resourceVersion == "" && len(w.printed) > 0 {
		now := read(ctx, w.client, w.query)
		if now.err != nil && !w.isAbsent(now) {
			return now.err
		}
		w.changes <- w.printed.keepOnly(now.objects)
	}

	for answers := (decoder{kind: w.query.kind}); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case e, open := <-stream.ResultChan():
			answer, isObject := e.Object.(*unstructured.Unstructured)
			if !open {
				return errors.New("the watch ended")
			} else if e.Type == watch.Error || !isObject {
				return apierrors.FromObject(e.Object)
			}
			switch objects, err := answers.objectsIn(answer); {
			case e.Type == watch.Bookmark:
			case err != nil || len(objects) == 0:
				return cmp.Or(err, errors.New("an event has a table with no row"))
			case e.Type == watch.Deleted:
				w.changes <- w.printed.delete(objects[0])
			default:
				w.changes <- w.printed.set(objects[0])
			}
		}
	}
}

// isAbsent reports whether the query names an object, and the result says that it does not exist.
func (w *watcher) isAbsent(result queryResult) bool {
	return w.query.Name != "" && apierrors.IsNotFound(result.err)
}

// isRefusal reports whether the server has refused the request in a way that a retry would not change.
func isRefusal(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return false
	}
	switch code := status.Status().Code; code {
	case http.StatusRequestTimeout, http.StatusGone, http.StatusTooManyRequests:
		return false
	default:
		return code >= http.StatusBadRequest && code < http.StatusInternalServerError
	}
}
