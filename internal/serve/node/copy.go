package node

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/catalog"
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

var errCutShort = errors.New("the watch ended before its initial state did")

// A localCopy is the node's objects of one resource in one encoding. Only run writes it.
type localCopy struct {
	resource  *catalog.Resource
	selection upstream.Selection
	// referenced marks a resource that the graph decides. Its objects are in share.
	referenced bool
	share      *view.Share

	state atomic.Pointer[copyState]
	// current is set while a watch keeps the copy up to date.
	current atomic.Bool
}

// A copyState never changes.
type copyState struct {
	holding *view.Holding // nil if there is nothing to serve
	lack    error         // why not
	refused bool          // lack is the upstream's decision, rather than its absence
}

// run keeps the copy current until ctx ends.
//
// Only a watch that ended cleanly is resumed. After any fault the upstream may have
// been restored from a backup, and a resumed watch would wait silently for the past.
func (c *localCopy) run(ctx context.Context, client *upstream.Client) {
	logger := klog.FromContext(ctx).WithValues("resource", c.resource.String(), "encoding", c.selection.Encoding.MediaType())
	var rv uint64
	for succeeded := time.Now(); ctx.Err() == nil; pause(ctx, succeeded) {
		err := c.follow(ctx, client, rv)
		if rv = 0; c.current.Swap(false) {
			succeeded = time.Now()
		}
		held := c.state.Load()
		switch {
		case ctx.Err() != nil:
		case err == nil && !c.referenced:
			rv = held.holding.Mirror.RV()
		case isRefusal(client, err):
			if !held.refused {
				logger.Info("Warning: not serving a resource", "reason", err)
			}
			// What can no longer be kept current would be served stale for ever.
			c.share = nil
			c.publish(&copyState{lack: err, refused: true})
		case err != nil:
			logger.V(1).Info("Lost the upstream watch", "err", err)
			if held.holding == nil && !held.refused {
				c.publish(&copyState{lack: err})
			}
		}
	}
}

func pause(ctx context.Context, succeeded time.Time) {
	select {
	case <-ctx.Done():
	case <-time.After(wait.Jitter(min(minPause+time.Since(succeeded)/10, maxPause), 0.5)):
	}
}

// isRefusal leaves out a server that is starting, which refuses everything.
func isRefusal(client *upstream.Client, err error) bool {
	return apierrors.HasStatusCause(err, view.CauseNotMirrored) || (apierrors.IsForbidden(err) || apierrors.IsNotFound(err)) && client.Ready()
}

// follow applies one watch, which starts after rv or, if that is zero, with a new state.
func (c *localCopy) follow(ctx context.Context, client *upstream.Client, rv uint64) error {
	var initial []*wire.Object
	c.current.Store(rv != 0)
	err := client.Follow(ctx, c.selection, rv, func(e wire.Event, o *wire.Object) error {
		switch {
		case c.current.Load():
			return c.apply(e.Type, o)
		case e.EndsInitialEvents():
			err := c.replace(initial, o)
			initial = nil
			c.current.Store(err == nil)
			return err
		case e.Type == watch.Added:
			initial = append(initial, o)
		}
		return nil
	})
	if err == nil && !c.current.Load() {
		return errCutShort
	}
	return err
}

// replace takes up a new state. The watchers of a share get the difference. Those of
// a mirror were promised every change, so they are told to list again.
func (c *localCopy) replace(objects []*wire.Object, bookmark *wire.Object) error {
	holding := &view.Holding{BookmarkTemplate: bookmark.Raw}
	if c.referenced {
		if c.share == nil {
			c.share = view.NewShare(c.resource.Schema)
		}
		if err := c.share.Replace(objects); err != nil {
			return err
		}
		holding.Mirror, holding.ShareRV = c.share.Mirror, bookmark.RV
	} else {
		holding.Mirror = mirror.New(c.resource.Schema, bookmark.RV, objects)
	}
	holding.Mirror.Trim(journalSize)
	c.publish(&copyState{holding: holding})
	return nil
}

func (c *localCopy) apply(t watch.EventType, o *wire.Object) error {
	holding := *c.state.Load().holding
	switch {
	case t == watch.Bookmark:
		if !c.referenced {
			holding.Mirror.Advance(o.RV)
		}
		return nil
	case !c.referenced:
		return holding.Mirror.Apply(t, o)
	}
	holding.ShareRV = max(holding.ShareRV, o.RV)
	c.publish(&copyState{holding: &holding})
	if t == watch.Deleted {
		return c.share.Remove(o.Key)
	}
	return c.share.Put(o)
}

// publish ends the watches of a mirror that the new state does not have.
func (c *localCopy) publish(next *copyState) {
	old := c.state.Swap(next).holding
	if old != nil && (next.holding == nil || next.holding.Mirror != old.Mirror) {
		old.Mirror.Close(apierrors.NewResourceExpired(fmt.Sprintf("kubefan node has lost its place in %s; list again", c.resource.GroupResource())))
	}
}
