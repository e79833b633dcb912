package collector

import (
	"sync"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// A queue runs a function on objects, never twice at once on the same one. An object is queued at
// most once, which bounds the queue.
//
// It differs from client-go's workqueue in two ways. Each resource has its own workers, so one
// whose requests hang delays no other. And it can tell when it is idle, which Settled needs.
type queue struct {
	workers int // the most that run for one resource
	running sync.WaitGroup

	mu         sync.Mutex          // guards the fields below
	work       func(ownership.Key) // nil before start and after stop
	entries    map[ownership.Key]entryState
	byResource map[*catalog.Resource]*resourceQueue
	// reservations counts the calls of reserve whose keys have not been added yet.
	reservations int
	idleWaiters  []chan struct{}
}

type entryState int

const (
	queued entryState = iota + 1
	inProgress
	inProgressAndDue // added again while in progress, so it is queued once more afterwards
)

// A resourceQueue is the part of a queue for one resource. It exists only while it has workers.
type resourceQueue struct {
	keys    []ownership.Key // those that are queued, oldest first
	workers int             // how many are running
}

func newQueue(workers int) *queue {
	return &queue{workers: workers, entries: map[ownership.Key]entryState{}, byResource: map[*catalog.Resource]*resourceQueue{}}
}

// start sets the function to run. Keys that are added before start are dropped.
func (q *queue) start(work func(ownership.Key)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.work = work
}

// stop waits for the calls in progress, and starts no more.
func (q *queue) stop() {
	q.start(nil)
	q.running.Wait()
}

// add makes sure that the function runs for each key, in a call that begins after this one.
func (q *queue) add(keys ...ownership.Key) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, key := range keys {
		switch q.entries[key] {
		case queued, inProgressAndDue:
		case inProgress:
			q.entries[key] = inProgressAndDue
		default:
			q.push(key)
		}
	}
}

// push queues a key, and starts a worker if its resource may have another. The caller holds q.mu.
func (q *queue) push(key ownership.Key) {
	if q.work == nil {
		return
	}
	rq := q.byResource[key.Resource]
	if rq == nil {
		rq = &resourceQueue{}
		q.byResource[key.Resource] = rq
	}
	q.entries[key], rq.keys = queued, append(rq.keys, key)
	if rq.workers < q.workers {
		rq.workers++
		q.running.Go(func() { q.drain(key.Resource, rq) })
	}
}

// drain is one worker. It ends when its resource has nothing queued.
func (q *queue) drain(resource *catalog.Resource, rq *resourceQueue) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(rq.keys) > 0 && q.work != nil {
		key, work := rq.keys[0], q.work
		q.entries[key], rq.keys = inProgress, rq.keys[1:]
		q.mu.Unlock()
		work(key)
		q.mu.Lock()
		due := q.entries[key] == inProgressAndDue
		if delete(q.entries, key); due {
			q.push(key)
		}
	}
	if rq.workers--; rq.workers == 0 {
		delete(q.byResource, resource)
	}
	q.announceIfIdle()
}

// reserve announces keys that will be added later, as when objects wait for a catch-up. The queue
// does not count as idle until the returned function has been called, once, to add them.
func (q *queue) reserve() (add func(...ownership.Key)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.reservations++
	return func(keys ...ownership.Key) {
		q.add(keys...)
		q.mu.Lock()
		defer q.mu.Unlock()
		q.reservations--
		q.announceIfIdle()
	}
}

// idle returns a channel that is closed once nothing is queued, in progress or reserved.
func (q *queue) idle() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiter := make(chan struct{})
	q.idleWaiters = append(q.idleWaiters, waiter)
	q.announceIfIdle()
	return waiter
}

func (q *queue) announceIfIdle() {
	if len(q.entries) == 0 && q.reservations == 0 {
		for _, waiter := range q.idleWaiters {
			close(waiter)
		}
		q.idleWaiters = nil
	}
}

func (q *queue) len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.entries)
}
