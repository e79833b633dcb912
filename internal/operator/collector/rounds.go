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

// rounds takes one census at a time, for all who asked since the last one began.
type rounds struct {
	observer *observer
	queue    *queue
	pace     *pace
	wanted   wakeup.Signal // raised when there is a next round

	mu       sync.Mutex // guards the fields below, and a round's until it is done; taken before queue.mu
	next     *round     // has not begun; nil if nobody has asked
	bookings map[deletion]*round
}

// A deletion is an object that was seen to be terminating, in some State. Solid is for the
// emptying of a namespace.
type deletion struct {
	uid   types.UID
	state ownership.State
}

type round struct {
	done chan struct{}
	census

	finished bool
	waiters  sets.Set[ownership.Key]
	requeue  func(...ownership.Key) // set along with the first waiter
}

func newRounds(ob *observer, q *queue, p *pace) *rounds {
	return &rounds{observer: ob, queue: q, pace: p, wanted: wakeup.New(), bookings: map[deletion]*round{}}
}

func (rs *rounds) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-rs.wanted:
		}
		if rs.pace.wait(ctx) != nil {
			return
		}
		rs.mu.Lock()
		r := rs.next
		rs.next = nil
		rs.mu.Unlock()

		taken, lists := rs.observer.takeCensus(ctx)
		rs.pace.charge(lists)

		rs.mu.Lock()
		waiters := r.waiters
		r.census, r.finished, r.waiters = taken, true, nil
		rs.mu.Unlock()
		if waiters != nil {
			r.requeue(waiters.UnsortedList()...)
		}
		close(r.done)
	}
}

// request returns a round that has yet to begin.
func (rs *rounds) request() *round {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.upcoming()
}

func (rs *rounds) upcoming() *round {
	if rs.next == nil {
		rs.next = &round{done: make(chan struct{})}
		rs.wanted.Raise()
	}
	return rs.next
}

// since returns a census that began after d was first seen. If there is none yet it
// returns false, and waiter is queued when there is.
func (rs *rounds) since(d deletion, waiter ownership.Key) (census, bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := rs.bookings[d]
	if r == nil {
		r = rs.upcoming()
		rs.bookings[d] = r
	}
	if r.finished {
		return r.census, true
	}
	if r.waiters == nil {
		r.waiters, r.requeue = sets.New[ownership.Key](), rs.queue.promise()
	}
	r.waiters.Insert(waiter)
	return census{}, false
}

// expire has the next call of since for d wait for a new census.
func (rs *rounds) expire(d deletion) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	delete(rs.bookings, d)
}

// forget does that for every deletion of an object.
func (rs *rounds) forget(uid types.UID) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, state := range []ownership.State{ownership.Solid, ownership.Orphaning, ownership.Waiting} {
		delete(rs.bookings, deletion{uid, state})
	}
}

// prune forgets the rounds that no dependent needs, since no informer may report the end of their owner.
func (rs *rounds) prune() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	maps.DeleteFunc(rs.bookings, func(d deletion, r *round) bool { return r.finished && !rs.observer.graph.HasDependents(d.uid) })
}
