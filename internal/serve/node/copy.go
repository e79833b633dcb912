package node

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	// journalSize bounds each journal, in bytes. Listing again is cheap on a node.
	journalSize = 2 << 20

	// The pause before another try grows with the time since the last success.
	minPause, maxPause = 200 * time.Millisecond, 20 * time.Second
)

// A localCopy is the node's objects of one resource in one encoding. Only run writes it.
type localCopy struct {
	resource  *catalog.Resource
	root      string // as in view.Tables
	selection upstream.Selection
	// referenced marks a resource of which the node sees what its pods refer to.
	referenced bool
	cachedGets bool // as in Options
	client     *upstream.Client

	state atomic.Pointer[copyState]
	// confirmed is when the upstream last showed the copy to be current. It is set before state has a mirror.
	confirmed atomic.Pointer[time.Time]
	// following is set while a watch keeps the copy up to date.
	following atomic.Bool

	proofs sharedCall[proof]
	// changed wakes the proof that is under way, and upstreamIsBack a writer that is pausing.
	changed, upstreamIsBack wakeup.Signal
}

// A copyState never changes.
type copyState struct {
	feed.Contents               // with no Mirror if there is nothing to serve
	members       *view.Members // of a referenced resource; Mirror is theirs

	whyEmpty error // why there is nothing to serve
	refused  bool  // whyEmpty is the upstream's decision, rather than its absence
}

// position returns the latest revision of Mirror that a read can be given.
func (s *copyState) position() uint64 {
	if s.members != nil {
		return s.members.Position()
	}
	return s.Mirror.RV()
}

// run keeps the copy current until ctx ends.
func (c *localCopy) run(ctx context.Context) {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("resource", c.resource.String(), "encoding", c.selection.Format.Encoding.MediaType()))
	feed.Follow(ctx, c.client, c.selection, &copyWriter{localCopy: c, ctx: ctx, succeeded: time.Now()})
}

// latest returns what the copy has, with no proof. It fails if that is nothing.
func (c *localCopy) latest() (proof, error) {
	state := c.state.Load()
	if state.Mirror == nil {
		return proof{}, apierrors.NewServiceUnavailable(fmt.Sprintf("kubefan node has no copy of %s: %v", c.resource.GroupResource(), state.whyEmpty))
	}
	return proof{state: state, position: state.position()}, nil
}

// publish ends the watches of a mirror that the new state does not have.
func (c *localCopy) publish(next *copyState) {
	if old := c.state.Swap(next).Mirror; old != nil && old != next.Mirror {
		old.Close(apierrors.NewResourceExpired(fmt.Sprintf("kubefan node has lost its place in %s; list again", c.resource.GroupResource())))
	}
}

// A copyWriter is the feed.Follower that writes a copy.
type copyWriter struct {
	*localCopy
	ctx       context.Context
	initial   []*wire.Object // collected so far
	succeeded time.Time      // when the copy was last up to date
}

func (w *copyWriter) Opened() {}

func (w *copyWriter) Collect(o *wire.Object) { w.initial = append(w.initial, o) }

// Replace gives the watchers of a referenced resource the difference. Those of Pods and the
// Node were promised every change, so they are told to list again.
func (w *copyWriter) Replace(bookmark *wire.Object, _ []string) error {
	next := &copyState{Contents: feed.Contents{BookmarkTemplate: bookmark.Raw}}
	if w.referenced {
		if next.members = w.state.Load().members; next.members == nil {
			next.members = view.NewMembers(w.resource.Schema)
		}
		if err := next.members.Replace(w.initial, bookmark.RV); err != nil {
			return err
		}
		next.Mirror = next.members.Mirror
	} else {
		next.Mirror = mirror.New(w.resource.Schema, bookmark.RV, w.initial)
	}
	w.initial = nil
	next.Mirror.Trim(journalSize)
	w.confirmed.Store(new(time.Now()))
	w.publish(next)
	w.following.Store(true)
	w.changed.Raise()
	return nil
}

func (w *copyWriter) Apply(t watch.EventType, o *wire.Object) error {
	defer w.changed.Raise()
	w.confirmed.Store(new(time.Now()))
	state := w.state.Load()
	switch {
	case t == watch.Bookmark:
		if !w.referenced {
			state.Mirror.Advance(o.RV)
		}
		return nil
	case !w.referenced:
		return state.Mirror.Apply(t, o)
	case t == watch.Deleted:
		return state.members.Remove(o.Key)
	default:
		return state.members.Put(o)
	}
}

// Ended resumes only a watch that ended cleanly. After any fault the upstream may have been
// restored from a backup, and a resumed watch would wait silently for the past.
func (w *copyWriter) Ended(err error) (rv uint64, again bool) {
	w.initial = nil
	wasFollowing := w.following.Swap(false)
	if wasFollowing {
		w.succeeded = time.Now()
	}
	switch held, logger := w.state.Load(), klog.FromContext(w.ctx); {
	case w.ctx.Err() != nil:
	case wasFollowing && feed.EndedCleanly(err):
		if !w.referenced {
			rv = held.Mirror.RV()
		}
	case isRefusal(w.client, err):
		if !held.refused {
			logger.Info("Warning: not serving a resource", "reason", err)
		}
		// What can no longer be kept current would be served stale for ever.
		w.publish(&copyState{whyEmpty: err, refused: true})
	default:
		logger.V(1).Info("Lost the upstream watch", "err", err)
		if held.Mirror == nil && !held.refused {
			w.publish(&copyState{whyEmpty: err})
		}
	}
	pause(w.ctx, w.succeeded, w.upstreamIsBack)
	w.following.Store(rv != 0)
	return rv, w.ctx.Err() == nil
}

// pause waits before another try, and longer the more time has passed since the last success.
// cutShort, which may be nil, ends it early.
func pause(ctx context.Context, succeeded time.Time, cutShort <-chan struct{}) {
	select {
	case <-ctx.Done():
		return
	case <-time.After(wait.Jitter(minPause, 0.5)):
	}
	select {
	case <-ctx.Done():
	case <-cutShort:
	case <-time.After(wait.Jitter(min(time.Since(succeeded)/10, maxPause), 0.5)):
	}
}

// isRefusal leaves out a server that is starting, which refuses everything.
func isRefusal(client *upstream.Client, err error) bool {
	return apierrors.HasStatusCause(err, view.CauseNotMirrored) || (apierrors.IsForbidden(err) || apierrors.IsNotFound(err)) && client.Ready()
}
