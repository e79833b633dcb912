package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	// fillWait is how long a reader waits for a fill.
	fillWait = time.Minute
	// deletionLinger lets the watchers of a deleted custom resource hear of its
	// last objects, which come on another stream than the news of the deletion.
	deletionLinger = 500 * time.Millisecond
)

// PoolOptions configure a Pool. Every field must be set, but for Warm and ComparisonBudget.
type PoolOptions struct {
	// Warm mirrors are filled at the start and never stop for being idle.
	Warm []WarmResource
	// IdleTimeout is how long a mirror runs with no reader.
	IdleTimeout time.Duration
	// SelfCheckInterval is how often a mirror is compared with the upstream.
	SelfCheckInterval time.Duration
	// ComparisonBudget is how many objects a second may be listed to prove each mirror fresh.
	ComparisonBudget int
	// MemoryLimit bounds all mirrors and journals together, in bytes.
	MemoryLimit int64
}

// A Pool starts and stops feeds, one for each resource and encoding in use.
type Pool struct {
	client   *upstream.Client
	catalog  *catalog.Catalog
	options  PoolOptions
	running  sync.WaitGroup
	stored   atomic.Int64 // the sum of the feeds' sizes
	warmed   atomic.Bool
	counters poolCounters

	mu    sync.Mutex      // guards the fields below
	ctx   context.Context // of Run; nil before it and once it ends
	slots map[feedKey]*slot
}

type feedKey struct {
	resource *catalog.Resource
	encoding wire.Encoding
	uidsOnly bool // the feed is for Presence, and serves no reads
}

// A slot holds a running feed, or one that failed and is not to be retried yet.
type slot struct {
	feed    *Feed
	usedAt  time.Time
	retryAt time.Time // zero until the feed has finished
}

// NewPool returns a pool that mirrors nothing until it runs.
func NewPool(client *upstream.Client, resources *catalog.Catalog, options PoolOptions) *Pool {
	options.ComparisonBudget = cmp.Or(options.ComparisonBudget, DefaultComparisonBudget)
	return &Pool{client: client, catalog: resources, options: options, slots: map[feedKey]*slot{}}
}

// Run looks after the feeds until ctx ends, and then waits for them to stop. It
// calls started once Open may be used.
func (p *Pool) Run(ctx context.Context, started func()) {
	p.mu.Lock()
	p.ctx = ctx
	p.mu.Unlock()
	started()

	ticker := time.NewTicker(min(time.Second, p.options.IdleTimeout))
	defer ticker.Stop()
	for ctx.Err() == nil {
		changed := p.catalog.Changed()
		p.retire()
		p.divideJournalMemory()
		p.keepWarm()
		select {
		case <-ctx.Done():
		case <-changed:
		case <-ticker.C:
		}
	}

	p.mu.Lock()
	p.ctx = nil
	p.mu.Unlock()
	p.running.Wait()
}

// Open returns the filled feed of a resource, starting it if need be. It fails
// with a NotMirroredError, with mirror.ErrClosed if it is worth calling again, or
// with a status for the caller.
func (p *Pool) Open(ctx context.Context, r *catalog.Resource, encoding wire.Encoding) (*Feed, error) {
	f := p.use(feedKey{resource: r, encoding: encoding})
	if f == nil {
		return nil, apierrors.NewServiceUnavailable("kubefan is shutting down")
	}
	if !f.isFilled() {
		waiting, cancel := context.WithTimeout(ctx, fillWait)
		defer cancel()
		if _, err := upstream.Await(waiting, f.settled.Done(), f.fillStalledFor); waiting.Err() != nil && ctx.Err() == nil {
			return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("kubefan is still filling its mirror of %s", r))
		} else if err != nil {
			return nil, err
		}
	}
	switch cause := context.Cause(f.ctx); {
	case cause == nil:
		return f, nil
	case f.retryAfter() > 0:
		return nil, cause
	default:
		return nil, mirror.ErrClosed
	}
}

// Peek reports, without starting a feed, whether Open would return one at once,
// and whether it would fail with a NotMirroredError.
func (p *Pool) Peek(r *catalog.Resource, encoding wire.Encoding) (filled, refused bool) {
	f := p.peek(feedKey{resource: r, encoding: encoding})
	if f == nil {
		return false, false
	}
	return f.isFilled() && f.ctx.Err() == nil, f.refusal() != nil
}

// peek returns the feed that use would, or nil if use would start one.
func (p *Pool) peek(key feedKey) *Feed {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.slots[key]; s != nil && !s.vacant() {
		return s.feed
	}
	return nil
}

// use returns the feed for a key, or nil if the pool is not running.
func (p *Pool) use(key feedKey) *Feed {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx == nil {
		return nil
	}
	s := p.slots[key]
	if s == nil || s.vacant() {
		s = &slot{feed: newFeed(p.ctx, p, key)}
		p.slots[key] = s
		p.counters.fills.Add(1)
		p.running.Go(func() { p.runFeed(s) })
	}
	s.usedAt = time.Now()
	return s.feed
}

// vacant reports whether another feed may take the slot.
func (s *slot) vacant() bool {
	if s.feed.ctx.Err() == nil {
		return false
	}
	return s.feed.retryAfter() == 0 || !s.retryAt.IsZero() && time.Now().After(s.retryAt)
}

// refusal returns why a feed's resource is not mirrored, or nil.
func (f *Feed) refusal() *NotMirroredError {
	refusal, _ := errors.AsType[*NotMirroredError](context.Cause(f.ctx))
	return refusal
}

// retryAfter returns for how long the reason that a feed stopped is the answer
// to its readers. Zero means that another may start at once.
func (f *Feed) retryAfter() time.Duration {
	if refusal := f.refusal(); refusal != nil {
		return refusal.retryAfter
	}
	if apierrors.IsServiceUnavailable(context.Cause(f.ctx)) {
		return retryInterval
	}
	return 0
}

func (p *Pool) runFeed(s *slot) {
	f := s.feed
	f.run()

	cause := context.Cause(f.ctx)
	if refusal := f.refusal(); refusal != nil && !f.uidsOnly {
		klog.FromContext(f.ctx).Info("Warning: forwarding a resource instead of mirroring it", "reason", refusal.Reason)
	} else {
		klog.FromContext(f.ctx).V(1).Info("Stopped a mirror", "reason", cause)
	}
	if f.isFilled() {
		// Unless their place in history is lost, watchers can simply come back.
		if !apierrors.IsResourceExpired(cause) {
			cause = io.EOF
		}
		f.Mirror.Close(cause)
	}
	p.charge(f, 0)

	// The slot keeps the reason, but must let go of the mirror.
	p.mu.Lock()
	defer p.mu.Unlock()
	s.feed = &Feed{Resource: f.Resource, selection: f.selection, uidsOnly: f.uidsOnly, ctx: f.ctx, stop: f.stop, settled: f.settled}
	s.retryAt = time.Now().Add(f.retryAfter())
}

var errIdle = errors.New("nobody reads it")

// retire stops the feeds that are idle or whose resource has changed.
func (p *Pool) retire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, s := range p.slots {
		f := s.feed
		if f.ctx.Err() == nil && (!f.isFilled() || f.Mirror.Stats().Subscriptions > 0 || p.isWarm(key.resource) && !key.uidsOnly) {
			s.usedAt = time.Now()
		}
		switch current := p.catalog.Lookup(key.resource.GroupVersionResource); {
		case current == nil:
			time.AfterFunc(deletionLinger, func() { f.stop(errors.New("the resource is no longer served")) })
		case current != key.resource:
			f.restart("its definition has changed")
		case time.Since(s.usedAt) > p.options.IdleTimeout && (f.ctx.Err() == nil || s.vacant()):
			f.stop(errIdle)
		default:
			continue
		}
		delete(p.slots, key)
	}
}

func (p *Pool) feeds() []*Feed {
	p.mu.Lock()
	defer p.mu.Unlock()
	feeds := make([]*Feed, 0, len(p.slots))
	for _, s := range p.slots {
		feeds = append(feeds, s.feed)
	}
	return feeds
}
