package informers

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

// minResync is the shortest resync period, as in client-go.
const minResync = time.Second

// A notification is an item in a handler's queue. Most call the handler. Some only close a channel,
// to signal that the handler has processed all that came before.
type notification func(cache.ResourceEventHandler)

// A listener calls one handler, from a goroutine of its own.
type listener struct {
	checker
	selection *Selection
	resync    *time.Duration // nil means the period of each object's policy
	queued    wakeup.Signal
	cancel    func()
	stopped   chan struct{}

	mu    sync.Mutex // guards queue
	queue []notification
}

// AddEventHandler tells a handler of the present members, and then of each change.
func (s *Selection) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return s.AddEventHandlerWithOptions(handler, cache.HandlerOptions{})
}

// AddEventHandlerWithResyncPeriod is AddEventHandler with a period other than the policy's.
func (s *Selection) AddEventHandlerWithResyncPeriod(handler cache.ResourceEventHandler, period time.Duration) (cache.ResourceEventHandlerRegistration, error) {
	return s.AddEventHandlerWithOptions(handler, cache.HandlerOptions{ResyncPeriod: &period})
}

// AddEventHandlerWithOptions is the general form of AddEventHandler.
func (s *Selection) AddEventHandlerWithOptions(handler cache.ResourceEventHandler, options cache.HandlerOptions) (cache.ResourceEventHandlerRegistration, error) {
	return s.listen(handler, options.ResyncPeriod, func(context.Context) {})
}

// Follow calls f once the selection has synced, and again after each batch of changes.
func (s *Selection) Follow(f func(context.Context)) error {
	_, err := s.listen(cache.ResourceEventHandlerFuncs{}, new(time.Duration(0)), f)
	return err
}

func (s *Selection) listen(handler cache.ResourceEventHandler, resync *time.Duration, afterBatch func(context.Context)) (cache.ResourceEventHandlerRegistration, error) {
	s.kind.mu.Lock()
	defer s.kind.mu.Unlock()
	if s.stopped || wakeup.Happened(s.kind.pool.runner.ended) {
		return nil, fmt.Errorf("cannot add a handler for %s: %w", s.kind.gvk.Kind, ErrStopped)
	}
	l := &listener{
		checker:   checker{"a handler of " + s.HasSyncedChecker().Name(), make(chan struct{})},
		selection: s,
		resync:    resync,
		queued:    wakeup.New(),
		stopped:   make(chan struct{}),
	}
	for _, m := range s.members.in("") {
		l.add(func(h cache.ResourceEventHandler) { h.OnAdd(m.Object, true) })
	}
	if s.HasSynced() {
		l.markSynced()
	}
	l.cancel = s.kind.pool.runner.spawn(func(ctx context.Context) { l.run(ctx, handler, afterBatch) })
	s.listeners = append(s.listeners, l)
	return l, nil
}

// RemoveEventHandler stops a handler. It may be called more than once.
func (s *Selection) RemoveEventHandler(registration cache.ResourceEventHandlerRegistration) error {
	l, ok := registration.(*listener)
	if !ok || l.selection != s {
		return fmt.Errorf("the %T is not a registration with this informer", registration)
	}
	s.kind.mu.Lock()
	defer s.kind.mu.Unlock()
	if at := slices.Index(s.listeners, l); at >= 0 {
		s.listeners = slices.Delete(s.listeners, at, at+1)
		l.stop()
	}
	return nil
}

func (s *Selection) notify(n notification) {
	for _, l := range s.listeners {
		l.add(n)
	}
}

// resync sends the members whose policy has this period again, to the handlers that have set no
// period of their own.
func (s *Selection) resync(period time.Duration) {
	for _, l := range s.listeners {
		if l.resync == nil {
			l.repeat(func(m *member) bool { return m.Policy.Resync == period })
		}
	}
}

// drain returns once each handler has processed all that is in its queue now.
func (s *Selection) drain(ctx context.Context) error {
	s.kind.mu.RLock()
	listeners := slices.Clone(s.listeners)
	s.kind.mu.RUnlock()
	for _, l := range listeners {
		drained := make(chan struct{})
		l.add(func(cache.ResourceEventHandler) { close(drained) })
		select {
		case <-drained:
		case <-l.stopped:
		case <-s.kind.pool.runner.ended:
			return ErrStopped
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if s.IsStopped() {
		return ErrStopped
	}
	return nil
}

func (l *listener) HasSynced() bool                     { return wakeup.Happened(l.done) }
func (l *listener) HasSyncedChecker() cache.DoneChecker { return l.checker }

func (l *listener) markSynced() { l.add(func(cache.ResourceEventHandler) { close(l.done) }) }

func (l *listener) stop() {
	l.cancel()
	close(l.stopped)
}

// repeat queues an update with no change for each member that picks accepts. The caller holds the
// kind's lock.
func (l *listener) repeat(picks func(*member) bool) {
	for _, m := range l.selection.members.in("") {
		if picks(m) {
			l.add(func(h cache.ResourceEventHandler) { h.OnUpdate(m.Object, m.Object) })
		}
	}
}

func (l *listener) add(n notification) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, n)
	l.queued.Raise()
}

func (l *listener) run(ctx context.Context, handler cache.ResourceEventHandler, afterBatch func(context.Context)) {
	var resync <-chan time.Time
	if l.resync != nil && *l.resync > 0 {
		resync = time.Tick(max(*l.resync, minResync))
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-resync:
			l.selection.kind.mu.RLock()
			l.repeat(func(*member) bool { return true })
			l.selection.kind.mu.RUnlock()
		case <-l.queued:
		}

		l.mu.Lock()
		batch := l.queue
		l.queue = nil
		l.mu.Unlock()
		for n := range batch {
			if ctx.Err() != nil || wakeup.Happened(l.stopped) {
				return
			}
			batch[n](handler)
			batch[n] = nil
		}
		if l.HasSynced() {
			afterBatch(ctx)
		}
	}
}
