package feed

import (
	"errors"
	"io"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	// fillPatience is how long a fill retries while the upstream's watch cache starts.
	fillPatience = 30 * time.Second
	// redefinitionLag is ample for the upstream to hear of a new definition and end the old one's watches.
	redefinitionLag = 30 * time.Second
)

// A mirrorWriter is the Follower that writes a feed's mirror. It takes only one initial
// state: where another would be needed, it stops the feed.
type mirrorWriter struct {
	*Feed
	initial []*wire.Object // collected so far
	resumed bool           // whether a watch has ended since the fill
}

func (w *mirrorWriter) Opened() {
	w.initial = nil
	w.checkRelease()
	w.interrupted.Store(false)
}

func (w *mirrorWriter) Collect(o *wire.Object) {
	o = w.stored(o)
	w.lastCollected.Store(int64(time.Since(w.started)))
	w.initial = append(w.initial, o)
	w.pool.charge(w.Feed, w.size.Load()+o.Size())
}

// stored returns what the mirror keeps of an object.
func (w *mirrorWriter) stored(o *wire.Object) *wire.Object {
	if w.uidsOnly {
		return wire.ProtobufIdentity(o)
	}
	return o
}

func (w *mirrorWriter) Replace(bookmark *wire.Object, warnings []string) error {
	w.Contents = Contents{Mirror: mirror.New(w.selection.Schema, bookmark.RV, w.initial), BookmarkTemplate: bookmark.Raw, WarningHeaders: warnings}
	w.initial = nil
	w.pool.charge(w.Feed, w.Mirror.Stats().StoreSize)

	klog.FromContext(w.ctx).V(1).Info("Filled a mirror", "objects", w.Mirror.Stats().Objects, "took", time.Since(w.started))
	w.pool.counters.completedFills.Add(1)
	w.noteProof()
	close(w.filled)
	w.settle()
	w.pool.divideJournalMemory()
	w.pool.running.Go(w.keepChecking)
	return nil
}

func (w *mirrorWriter) Apply(t watch.EventType, o *wire.Object) error {
	if err := w.checkIfRequired(); err != nil {
		return err
	}
	w.noteProof()
	if t == watch.Bookmark {
		w.Mirror.Advance(o.RV)
		return nil
	}
	if err := w.Mirror.Apply(t, w.stored(o)); err != nil {
		return w.diverged(err.Error())
	}
	w.pool.counters.changes.Add(1)
	w.pool.charge(w.Feed, w.Mirror.Stats().StoreSize)
	return nil
}

func (w *mirrorWriter) Ended(err error) (rv uint64, again bool) {
	if !w.isFilled() {
		return 0, w.mayRetryFill(err)
	}
	again = w.mayResume(err)
	w.resumed = true
	return w.Mirror.RV(), again
}

// mayRetryFill deals with a fill that failed, and reports whether to try another.
func (w *mirrorWriter) mayRetryFill(err error) bool {
	waited := time.Since(w.started)
	w.fillRefused.Store(true)
	if apierrors.IsTooManyRequests(err) && waited < fillPatience && w.pause((retryInterval+waited)/4) {
		w.pool.charge(w.Feed, 0)
		return true
	}
	// Only the answer of a ready server means that the resource may not be mirrored.
	var status apierrors.APIStatus
	if !errors.As(err, &status) || apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err) || !w.pool.client.Ready() {
		w.stop(upstream.Unavailable(err))
	} else {
		w.stop(refusedWith(err))
	}
	return false
}

// mayBeOfOldDefinition reports whether the fill may have come from an earlier definition of a custom
// resource. When that changes, the upstream goes on serving the old one for a moment, and then
// ends its watches.
func (w *mirrorWriter) mayBeOfOldDefinition() bool {
	redefined := w.Resource.Redefined
	return !redefined.IsZero() && time.Since(redefined) < redefinitionLag
}

// mayResume deals with the end of a watch after the fill, and reports whether to open another.
func (w *mirrorWriter) mayResume(err error) bool {
	switch {
	case w.ctx.Err() != nil:
	case !w.resumed && errors.Is(err, io.EOF) && w.mayBeOfOldDefinition():
		w.restart("the upstream ended its watch of a custom resource")
	case apierrors.IsResourceExpired(err) || apierrors.IsGone(err):
		w.restart("the upstream no longer has the changes that the mirror missed")
	case errors.Is(err, upstream.ErrUnreadable):
		w.restart(err.Error())
	case !EndedCleanly(err) && !w.stopIfRefused(err):
		klog.FromContext(w.ctx).V(2).Info("Lost the upstream watch", "err", err)
		w.interrupted.Store(true)
		w.check.required.Store(true)
	}
	return w.pause(wait.Jitter(retryInterval, 1))
}
