// Package feed keeps mirrors filled from the upstream, and proves them fresh.
//
// The main hazard is a gap: a mirror that has missed a change, and goes on as if it had
// not. So a Feed lasts only for as long as it can follow its resource without one. Then it
// closes its mirror, whose watchers are told to list again, and the Pool starts another
// Feed for the next reader.
//
// Readers see a feed through the interface Source, which views and kubefan node implement too.
package feed

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// retryInterval is the usual pause before a failed request is made again.
const retryInterval = 200 * time.Millisecond

// A Feed fills one mirror and keeps it current.
type Feed struct {
	Resource *catalog.Resource
	// Contents are set before filled is closed, unless the fill failed.
	Contents
	filled chan struct{}
	// settled ends when the feed has been filled or has stopped.
	settled context.Context
	settle  context.CancelFunc

	lastCollected atomic.Int64 // the time.Duration from started to the fill's latest object
	fillRefused   atomic.Bool  // whether an attempt at the fill has been told to come back later

	pool      *Pool
	selection upstream.Selection      // its format is what the mirror stores
	uidsOnly  bool                    // as in feedKey
	started   time.Time               // the fill reflects every write that had finished by then
	ctx       context.Context         // ends when the feed stops
	stop      context.CancelCauseFunc // the cause is what watchers are told
	size      atomic.Int64            // the bytes that it counts for in the pool's memory

	minorRelease atomic.Uint64 // of the upstream; zero if unknown
	provenAfter  atomic.Int64  // the time.Duration from started to the last change, bookmark or proof
	interrupted  atomic.Bool   // set from a fault of the watch until it is open again

	rounds *rounds
	recent recentComparisons
	lag    atomic.Pointer[lag] // the latest that a comparison has found
	probes probes
	check  selfChecks
}

func newFeed(ctx context.Context, pool *Pool, key feedKey) *Feed {
	r, encoding := key.resource, key.encoding
	f := &Feed{Resource: r, filled: make(chan struct{}), pool: pool, uidsOnly: key.uidsOnly, started: time.Now()}
	f.rounds = newRounds(pool.options.ComparisonBudget)
	f.selection = upstream.Selection{Path: r.Path(metav1.NamespaceAll), Kind: r.Kind, Format: wire.Format{Encoding: encoding}, Schema: r.Schema}
	// The upstream has a custom resource in protobuf only as metadata.
	if key.uidsOnly || r.Origin == catalog.Custom && encoding == wire.Protobuf {
		f.selection.Format, f.selection.Schema = upstream.MetadataFormat(encoding), selector.MetadataOnly
	}
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("resource", r.String(), "encoding", f.encodingName()))
	f.ctx, f.stop = context.WithCancelCause(ctx)
	f.settled, f.settle = context.WithCancel(f.ctx)
	return f
}

// run blocks until the feed has stopped.
func (f *Feed) run() { Follow(f.ctx, f.pool.client, f.selection, &mirrorWriter{Feed: f}) }

// stopIfRefused stops the feed if err says that the resource is gone or that the
// gateway may no longer read it.
func (f *Feed) stopIfRefused(err error) bool {
	refused := (apierrors.IsForbidden(err) || apierrors.IsNotFound(err)) && f.pool.client.Ready()
	if refused {
		f.stop(refusedWith(err))
	}
	return refused
}

// restart stops the feed and tells its watchers to list again.
func (f *Feed) restart(why string) {
	f.stop(apierrors.NewResourceExpired(fmt.Sprintf("kubefan is refilling its mirror of %s: %s", f.Resource, why)))
}

// pause waits for d, and reports whether the feed is still running.
func (f *Feed) pause(d time.Duration) bool {
	select {
	case <-f.ctx.Done():
	case <-time.After(d):
	}
	return f.ctx.Err() == nil
}

// fillStalledFor returns for how long the fill has made no progress. Silence counts for less than
// a refusal, since a busy upstream can take a while to begin a large initial state.
func (f *Feed) fillStalledFor() time.Duration {
	stalled := time.Since(f.started) - time.Duration(f.lastCollected.Load())
	if f.fillRefused.Load() {
		return stalled
	}
	return stalled / 3
}

// IsFollowing reports whether a watch is keeping the mirror current at this moment.
func (f *Feed) IsFollowing() bool {
	// After a fault no change is applied until a self-check has succeeded, even if the watch is open again.
	return f.isFilled() && f.ctx.Err() == nil && !f.interrupted.Load() && !f.check.required.Load()
}

// HeardAt returns when the upstream last showed how far the mirror is complete. A watch that has
// stalled counts as following for minutes, and only this shows it.
func (f *Feed) HeardAt() time.Time { return f.started.Add(time.Duration(f.provenAfter.Load())) }

func (f *Feed) isFilled() bool {
	select {
	case <-f.filled:
		return true
	default:
		return false
	}
}
