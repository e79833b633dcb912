package collector

import (
	"sync"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// A queue runs a function on objects, never twice at once on the same one. Unlike
// client-go's it has workers for each resource, so that one whose requests hang delays
// no other, and it can tell when it is idle.
type queue struct {
	workers int // for each resource, at most
	running sync.WaitGroup

	mu      sync.Mutex          // guards the fields below
	work    func(ownership.Key) // nil before start and after stop
	entries map[ownership.Key]entryState
	lanes   map[*catalog.Resource]*lane
	// promised counts the calls of promise that have not been kept.
	promised int
	idlers   []chan struct{}
}

type entryState int

const (
	queued entryState = iota + 1
	inProgress
	inProgressAndDue
)

type lane struct {
	keys    []ownership.Key // those that are queued, oldest first
	workers int
}

func newQueue(workers int) *queue {
	return &queue{workers: workers, entries: map[ownership.Key]entryState{}, lanes: map[*catalog.Resource]*lane{}}
}

// start must precede the first add.
func (q *queue) start(work func(ownership.Key)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.work = work
}

// stop waits for the calls in progress, and makes no more.
func (q *queue) stop() {
	q.start(nil)
	q.running.Wait()
}

// add has the function called for each key, beginning after now.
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

func (q *queue) push(key ownership.Key) {
	if q.work == nil {
		return
	}
	l := q.lanes[key.Resource]
	if l == nil {
		l = &lane{}
		q.lanes[key.Resource] = l
	}
	q.entries[key], l.keys = queued, append(l.keys, key)
	if l.workers < q.workers {
		l.workers++
		q.running.Go(func() { q.drain(key.Resource, l) })
	}
}

func (q *queue) drain(resource *catalog.Resource, l *lane) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(l.keys) > 0 && q.work != nil {
		key, work := l.keys[0], q.work
		q.entries[key], l.keys = inProgress, l.keys[1:]
		q.mu.Unlock()
		work(key)
		q.mu.Lock()
		due := q.entries[key] == inProgressAndDue
		if delete(q.entries, key); due {
			q.push(key)
		}
	}
	if l.workers--; l.workers == 0 {
		delete(q.lanes, resource)
	}
	q.announceIfIdle()
}

// promise keeps the queue from being idle until the returned function adds its keys.
func (q *queue) promise() (keep func(...ownership.Key)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.promised++
	return func(keys ...ownership.Key) {
		q.add(keys...)
		q.mu.Lock()
		defer q.mu.Unlock()
		q.promised--
		q.announceIfIdle()
	}
}

// idle returns a channel that is closed once nothing is queued, in progress or promised.
func (q *queue) idle() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	idler := make(chan struct{})
	q.idlers = append(q.idlers, idler)
	q.announceIfIdle()
	return idler
}

func (q *queue) announceIfIdle() {
	if len(q.entries) == 0 && q.promised == 0 {
		for _, idler := range q.idlers {
			close(idler)
		}
		q.idlers = nil
	}
}

func (q *queue) len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.entries)
}
