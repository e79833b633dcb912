package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	// fillPatience is how long a fill retries while the upstream's watch cache starts.
	fillPatience  = 30 * time.Second
	retryInterval = 200 * time.Millisecond
)

// A Feed fills one mirror and keeps it current. It lasts for as long as it can
// do that without a gap. Then it closes the mirror, and the next reader starts
// another Feed.
type Feed struct {
	Resource *catalog.Resource
	// Format is what the mirror stores. The upstream has a custom resource in
	// protobuf only as metadata.
	Format wire.Format

	// These are set before filled is closed, unless the fill failed.
	Mirror           *mirror.Mirror
	BookmarkTemplate []byte
	Warnings         []string // the Warning headers of the resource
	filled           chan struct{}

	pool    *Pool
	schema  *selector.Schema // of what the mirror stores
	started time.Time        // the fill reflects every write that had finished by then
	ctx     context.Context
	stop    context.CancelCauseFunc // the cause is what watchers are told
	size    atomic.Int64            // what the pool has been charged

	// These are only reported.
	provenAfter atomic.Int64 // the time.Duration from started to the last proof
	interrupted atomic.Bool  // set from a fault of the watch until it is open again

	proof proof
	check selfCheck
}

func newFeed(ctx context.Context, pool *Pool, r *catalog.Resource, encoding wire.Encoding) *Feed {
	f := &Feed{Resource: r, Format: wire.Format{Encoding: encoding}, filled: make(chan struct{}), pool: pool, schema: r.Schema, started: time.Now()}
	if r.Origin == catalog.Custom && encoding == wire.Protobuf {
		f.Format.Metadata, f.schema = metav1.SchemeGroupVersion.Version, selector.MetadataOnly
	}
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("resource", r.String(), "encoding", encoding.MediaType()))
	f.ctx, f.stop = context.WithCancelCause(ctx)
	return f
}

// run blocks until the feed has stopped.
func (f *Feed) run() {
	s, err := f.fill()
	if err != nil {
		f.stop(f.fillFailure(err))
		return
	}
	klog.FromContext(f.ctx).V(1).Info("Filled a mirror", "objects", f.Mirror.Stats().Objects, "took", time.Since(f.started))
	f.pool.counters.completedFills.Add(1)
	f.noteProof()
	close(f.filled)
	f.pool.shareJournalMemory()
	f.pool.running.Go(f.keepChecking)

	err = f.follow(s)
	// When a definition changes, the upstream goes on serving the old one for a
	// moment and then ends its watches. The fill may have come from that.
	if f.Resource.Origin == catalog.Custom && errors.Is(err, io.EOF) && time.Since(f.started) < minWatchTimeout {
		f.restart("the upstream ended its watch of a custom resource")
	}
	for f.mayResume(err) {
		if s, err = f.watch(f.ctx, f.Format, resumeFrom(f.Mirror.RV())); err == nil {
			f.interrupted.Store(false)
			err = f.follow(s)
		}
	}
}

// fill reads the initial state, and returns the stream that goes on from it.
func (f *Feed) fill() (*stream, error) {
	query := url.Values{"sendInitialEvents": {"true"}, "resourceVersionMatch": {string(metav1.ResourceVersionMatchNotOlderThan)}}
	s, err := f.watch(f.ctx, f.Format, query)
	for apierrors.IsTooManyRequests(err) && time.Since(f.started) < fillPatience && f.pause(retryInterval/4+time.Since(f.started)/4) {
		s, err = f.watch(f.ctx, f.Format, query)
	}
	if err != nil {
		return nil, err
	}

	var objects []*wire.Object
	for {
		event, o, err := s.next(f.schema)
		if err != nil {
			s.close()
			return nil, err
		}
		if event.EndsInitialEvents() {
			f.Mirror, f.BookmarkTemplate, f.Warnings = mirror.New(f.schema, o.RV, objects), o.Raw, s.header.Values("Warning")
			f.pool.charge(f, f.Mirror.Stats().StoreSize)
			return s, nil
		}
		if event.Type == watch.Added {
			objects = append(objects, o)
			f.pool.charge(f, f.size.Load()+o.Size())
		}
	}
}

// fillFailure tells an upstream that is away from one that will not let this
// resource be mirrored.
func (f *Feed) fillFailure(err error) error {
	var status apierrors.APIStatus
	if !errors.As(err, &status) || apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err) || !f.pool.client.Ready() {
		return Unavailable(err)
	}
	return refusedWith(err)
}

// follow applies the events of s until it ends.
func (f *Feed) follow(s *stream) error {
	defer s.close()
	for {
		event, o, err := s.next(f.schema)
		if err != nil {
			return err
		}
		if err := f.dispelDoubt(); err != nil {
			return err
		}
		f.noteProof()
		if event.Type == watch.Bookmark {
			f.Mirror.Advance(o.RV)
			continue
		}
		if err := f.Mirror.Apply(event.Type, o); err != nil {
			return f.diverged(err.Error())
		}
		f.pool.counters.changes.Add(1)
		f.pool.charge(f, f.Mirror.Stats().StoreSize)
	}
}

// mayResume deals with the end of a stream, and reports whether to open another.
func (f *Feed) mayResume(err error) bool {
	switch {
	case f.ctx.Err() != nil:
	case apierrors.IsResourceExpired(err) || apierrors.IsGone(err):
		f.restart("the upstream no longer has the changes that the mirror missed")
	case errors.Is(err, errUnreadable):
		f.restart(err.Error())
	case !errors.Is(err, io.EOF) && !errors.Is(err, errSilent) && !f.stopIfRefused(err):
		klog.FromContext(f.ctx).V(2).Info("Lost the upstream watch", "err", err)
		f.interrupted.Store(true)
		f.doubt()
	}
	return f.pause(wait.Jitter(retryInterval, 1))
}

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

func (f *Feed) isFilled() bool {
	select {
	case <-f.filled:
		return true
	default:
		return false
	}
}
