package collector

import (
	"context"
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// A catchUpScheduler runs catch-ups one at a time. A catch-up lists every resource, so all who ask
// for one before it begins share it.
//
// Lock order: catchUpScheduler.mu, then queue.mu.
type catchUpScheduler struct {
	observer *observer
	queue    *queue
	limiter  *catchUpLimiter
	wanted   wakeup.Signal // raised when next is set

	mu   sync.Mutex        // guards the fields below, and those of a scheduledCatchUp until it is done
	next *scheduledCatchUp // the one that has not begun yet; nil if nobody has asked for one
	// byDeletion has the catch-up that each deletion waits for, or has had. Keeping it lets the
	// owner and all of its dependents use the same one.
	byDeletion map[deletion]*scheduledCatchUp
}

// A deletion identifies what a catch-up is for: the UID of a terminating object, and whether it is
// Orphaning or DeletingDependents. The state is Present for the emptying of a namespace.
type deletion struct {
	uid   types.UID
	state ownership.State
}

// A scheduledCatchUp is a catch-up that has been asked for. It may be waiting, running or finished.
type scheduledCatchUp struct {
	done   chan struct{} // closed once result is set and the waiters have been queued
	result catchUp

	finished bool
	waiters  sets.Set[ownership.Key] // the objects to queue when it has finished
	requeue  func(...ownership.Key)  // from queue.reserve; set along with the first waiter
}

func newCatchUpScheduler(ob *observer, q *queue, limiter *catchUpLimiter) *catchUpScheduler {
	return &catchUpScheduler{observer: ob, queue: q, limiter: limiter, wanted: wakeup.New(), byDeletion: map[deletion]*scheduledCatchUp{}}
}

// run carries out the catch-ups that are asked for, until ctx ends.
func (s *catchUpScheduler) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wanted:
		}
		if s.limiter.wait(ctx) != nil {
			return
		}
		s.mu.Lock()
		scheduled := s.next
		s.next = nil
		s.mu.Unlock()

		caughtUp, lists := s.observer.catchUp(ctx)
		s.limiter.charge(lists)

		s.mu.Lock()
		waiters := scheduled.waiters
		scheduled.result, scheduled.finished, scheduled.waiters = caughtUp, true, nil
		s.mu.Unlock()
		if waiters != nil {
			scheduled.requeue(waiters.UnsortedList()...)
		}
		close(scheduled.done)
	}
}

// request returns a catch-up that has not begun yet, and so covers every write before the call.
func (s *catchUpScheduler) request() *scheduledCatchUp {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.upcoming()
}

// upcoming is request for a caller that holds s.mu.
func (s *catchUpScheduler) upcoming() *scheduledCatchUp {
	if s.next == nil {
		s.next = &scheduledCatchUp{done: make(chan struct{})}
		s.wanted.Raise()
	}
	return s.next
}

// resultFor returns the result of a catch-up that began after the first call for d. If that has not
// finished it reports false, and waiter is queued when it has.
func (s *catchUpScheduler) resultFor(d deletion, waiter ownership.Key) (catchUp, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	scheduled := s.byDeletion[d]
	if scheduled == nil {
		scheduled = s.upcoming()
		s.byDeletion[d] = scheduled
	}
	if scheduled.finished {
		return scheduled.result, true
	}
	if scheduled.waiters == nil {
		scheduled.waiters, scheduled.requeue = sets.New[ownership.Key](), s.queue.reserve()
	}
	scheduled.waiters.Insert(waiter)
	return catchUp{}, false
}

// expire makes the next call of resultFor for d wait for a new catch-up.
func (s *catchUpScheduler) expire(d deletion) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byDeletion, d)
}

// forget expires the catch-ups for an object, in whichever state it was.
func (s *catchUpScheduler) forget(uid types.UID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, state := range []ownership.State{ownership.Present, ownership.Orphaning, ownership.DeletingDependents} {
		delete(s.byDeletion, deletion{uid, state})
	}
}

// prune drops the finished catch-ups of the owners that have no dependents left. forget is not
// enough to bound the map, because an owner that no informer has seen gets no delete event.
func (s *catchUpScheduler) prune() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byDeletion, func(d deletion, scheduled *scheduledCatchUp) bool {
		return scheduled.finished && !s.observer.graph.HasDependents(d.uid)
	})
}
