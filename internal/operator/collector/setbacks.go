package collector

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/lru"

	"github.com/kubefan/kubefan/internal/operator/ownership"
)

const (
	minRetryDelay = 20 * time.Millisecond
	maxRetryDelay = 30 * time.Second
	// reportAfter keeps what mends itself at once out of the log.
	reportAfter = time.Second
	// maxTopics bounds what is remembered of kinds, which anyone can make up in a reference.
	maxTopics = 1024
)

// A Cause says why an object has to be looked at again.
type Cause string

const (
	// Failed is a request that failed.
	Failed Cause = "failed"
	// Held is a finalizer that stays because a dependent may be out of sight.
	Held Cause = "held"
	// Unresolved is a reference that cannot be followed, so that its object stays. Only a
	// change to the object or to the catalog can mend it.
	Unresolved Cause = "unresolved"
	// Pending is a wait for something that is not wrong, and of which no event may tell.
	Pending Cause = "pending"
)

// Causes lists them all.
var Causes = []Cause{Failed, Held, Unresolved, Pending}

// A setback is an error with a Cause. Any other error counts as Failed.
type setback struct {
	error
	cause Cause
	// topic is the same for all that are Unresolved for one reason and one kind of owner.
	topic string
}

var errNotYet = &setback{cause: Pending, error: errors.New("an informer has yet to show its owner")}

func causeOf(err error) Cause {
	if s, ok := errors.AsType[*setback](err); ok {
		return s.cause
	}
	return Failed
}

// setbacks remembers the objects whose last attempt did not conclude, and retries them.
type setbacks struct {
	queue *queue
	// epoch counts the calls of retryAll.
	epoch atomic.Uint64

	mu      sync.Mutex // guards the fields below, and those of a record
	records map[ownership.Key]*record
	topics  *lru.Cache // those that have been told
}

type record struct {
	err      error
	since    time.Time
	reported string
	retry    *time.Timer // nil while it is Unresolved
}

func newSetbacks(q *queue) *setbacks {
	return &setbacks{queue: q, records: map[ownership.Key]*record{}, topics: lru.New(maxTopics)}
}

// note records the setback of an attempt that began in some epoch, and reports whether
// it is time to tell of it.
func (s *setbacks) note(key ownership.Key, err error, epoch uint64) (isNews bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if epoch != s.epoch.Load() {
		s.queue.add(key) // it may rest on what retryAll was called to replace
	}
	r := s.records[key]
	if r == nil {
		r = &record{}
		s.records[key] = r
	}
	if unresolved, ok := errors.AsType[*setback](err); ok && unresolved.cause == Unresolved {
		r.stopRetrying()
		*r = record{err: err}
		_, told := s.topics.Get(unresolved.topic)
		s.topics.Add(unresolved.topic, nil)
		return !told
	}
	if r.retry == nil {
		r.since, r.retry = time.Now(), time.AfterFunc(maxRetryDelay, func() { s.queue.add(key) })
	}
	// Waiting as long again as it has lasted is an exponential backoff that extra attempts do not hasten.
	lasted := time.Since(r.since)
	r.retry.Reset(wait.Jitter(min(max(lasted, minRetryDelay), maxRetryDelay), 0.1))
	r.err = err
	if lasted < reportAfter || causeOf(err) == Pending || r.reported == err.Error() {
		return false
	}
	r.reported = err.Error()
	return true
}

func (r *record) stopRetrying() {
	if r.retry != nil {
		r.retry.Stop()
	}
}

// retryAll queues every object that has met a setback, or does in an attempt that is under way.
func (s *setbacks) retryAll() {
	s.epoch.Add(1)
	s.queue.add(s.keys()...)
}

// clear reports whether there was a setback.
func (s *setbacks) clear(key ownership.Key) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.records[key]
	if r != nil {
		r.stopRetrying()
		delete(s.records, key)
	}
	return r != nil
}

func (s *setbacks) keys() []ownership.Key {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.records))
}

func (s *setbacks) errors() map[ownership.Key]error {
	s.mu.Lock()
	defer s.mu.Unlock()
	errs := make(map[ownership.Key]error, len(s.records))
	for key, r := range s.records {
		errs[key] = r.err
	}
	return errs
}
