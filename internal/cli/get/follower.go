package get

import (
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

// A follower keeps up with one subject. Package bulk resumes a watch wherever it can.
// Where it cannot, as after a 410, the follower says so, reads the subject again and
// sends what differs from the objects that it knew.
type follower struct {
	client  *bulk.Client
	subject subject
	console *cli.Console
	changes chan<- []event // is read until run returns
	known   ledger
}

// run follows the subject from a snapshot whose objects are already known. It returns
// nil when ctx ends, or an error that trying again would not cure.
func (f *follower) run(ctx context.Context, from snapshot) error {
	if f.isAbsent(from) {
		f.console.Printf("%s does not exist; waiting for it", f.subject)
	}
	backoff := wait.Backoff{Duration: minRetryDelay, Cap: maxRetryDelay, Factor: 2, Jitter: 0.5, Steps: math.MaxInt}
	delay := backoff.DelayFunc()
	for warned := false; ; warned = true {
		err := from.err
		if err == nil || f.isAbsent(from) {
			warned = false
			started := time.Now()
			err = f.watch(ctx, from.resourceVersion)
			if time.Since(started) > maxRetryDelay {
				delay = backoff.DelayFunc()
			}
		}
		switch {
		case ctx.Err() != nil:
			return nil
		case isFinal(err):
			return err
		case !warned:
			f.console.Printf("warning: %s: %v; reading the current state, so changes in between are merged", f.subject, err)
		}

		select {
		case <-ctx.Done():
			return nil
		case <-time.After(delay()):
		}
		if from = read(ctx, f.client, f.subject); from.err == nil || f.isAbsent(from) {
			f.changes <- f.known.replace(from.objects)
			from.objects = nil
		}
	}
}

// watch sends changes until it fails.
func (f *follower) watch(ctx context.Context, resourceVersion string) error {
	operation := f.subject.GetOperation
	operation.Options.ResourceVersion = resourceVersion
	w, err := f.client.Watch(ctx, operation)
	if err != nil {
		return err
	}
	defer w.Stop()

	// A get gives no resourceVersion to watch from, and a list would need one more
	// permission. So the watch of a named object starts with its state, and says
	// nothing if the object has been deleted since the get.
	if f.subject.Name != "" && len(f.known) > 0 {
		if now := read(ctx, f.client, f.subject); f.isAbsent(now) {
			f.changes <- f.known.replace(nil)
		} else if now.err != nil {
			return now.err
		}
	}

	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case e, open := <-w.ResultChan():
			object, isObject := e.Object.(*unstructured.Unstructured)
			switch {
			case !open:
				return errors.New("the watch ended")
			case e.Type == watch.Error || !isObject:
				return apierrors.FromObject(e.Object)
			case e.Type == watch.Deleted:
				f.changes <- f.known.delete(object)
			default:
				f.changes <- f.known.set(object)
			}
		}
	}
}

func (f *follower) isAbsent(s snapshot) bool {
	return f.subject.Name != "" && apierrors.IsNotFound(s.err)
}

// isFinal reports whether the server has refused the request itself.
func isFinal(err error) bool {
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
