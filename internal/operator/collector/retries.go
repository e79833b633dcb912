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
	// reportAfter is how long an object must have been failing before that is logged. It keeps
	// failures that a quick retry fixes out of the log.
	reportAfter = time.Second
	// maxLogKeys bounds the set of logKeys that have been reported. It needs a bound because anyone
	// can put a made-up kind in an owner reference.
	maxLogKeys = 1024
)

// A Cause says why an attempt on an object did not finish. The values are labels of a metric.
type Cause string

const (
	// Failed means that a request to the cluster failed.
	Failed Cause = "failed"
	// Held means that the object keeps a finalizer, because a resource that may hold one of its
	// dependents is unreadable.
	Held Cause = "held"
	// Unresolved means that one of the object's owners cannot be looked up, so the object stays.
	// Only a change to the object or to the served resources can fix that, so it is not retried on
	// a timer.
	Unresolved Cause = "unresolved"
	// Pending means that nothing is wrong, but the object waits for something that may cause no
	// informer event, and so has to be polled.
	Pending Cause = "pending"
)

// Causes lists every Cause.
var Causes = []Cause{Failed, Held, Unresolved, Pending}

// A retryError is an error with a Cause. Any other error counts as Failed.
type retryError struct {
	error
	cause Cause
	// logKey is set if the cause is Unresolved. It is the owner's kind and the reason, so that
	// there is one log line for all the objects that have the same problem.
	logKey string
}

var errOwnerNotSeenYet = &retryError{cause: Pending, error: errors.New("no informer has seen its owner yet")}

func causeOf(err error) Cause {
	if e, ok := errors.AsType[*retryError](err); ok {
		return e.cause
	}
	return Failed
}

// A retryTracker remembers the objects whose last attempt did not finish, and queues them again
// with a backoff. It also decides which failures are worth logging.
//
// Lock order: retryTracker.mu, then queue.mu.
type retryTracker struct {
	queue *queue
	// epoch counts the calls of retryAll. An attempt reads it when it begins and passes it to
	// record, which can then tell whether retryAll was called during the attempt.
	epoch atomic.Uint64

	mu      sync.Mutex // guards the fields below, and those of each entry
	entries map[ownership.Key]*retryEntry
	logged  *lru.Cache // the logKeys that have been reported
}

// A retryEntry is what a retryTracker knows of one object.
type retryEntry struct {
	err      error
	since    time.Time   // when the attempts began to fail
	reported string      // the last error that was logged
	retry    *time.Timer // nil while the cause is Unresolved
}

func newRetryTracker(q *queue) *retryTracker {
	return &retryTracker{queue: q, entries: map[ownership.Key]*retryEntry{}, logged: lru.New(maxLogKeys)}
}

// record notes that an attempt ended with err, and schedules the next. epoch is the value of
// t.epoch when the attempt began. It reports whether the caller should log the error.
func (t *retryTracker) record(key ownership.Key, err error, epoch uint64) (shouldReport bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// retryAll was called during the attempt, which may have failed on information that is now out
	// of date. Try again at once.
	if epoch != t.epoch.Load() {
		t.queue.add(key)
	}
	entry := t.entries[key]
	if entry == nil {
		entry = &retryEntry{}
		t.entries[key] = entry
	}
	if unresolved, ok := errors.AsType[*retryError](err); ok && unresolved.cause == Unresolved {
		entry.stopRetrying()
		*entry = retryEntry{err: err}
		_, alreadyLogged := t.logged.Get(unresolved.logKey)
		t.logged.Add(unresolved.logKey, nil)
		return !alreadyLogged
	}
	if entry.retry == nil {
		entry.since, entry.retry = time.Now(), time.AfterFunc(maxRetryDelay, func() { t.queue.add(key) })
	}
	// Wait as long as the object has been failing so far. That doubles the delay each time, like an
	// exponential backoff, but extra attempts that events cause do not make it grow faster.
	lasted := time.Since(entry.since)
	entry.retry.Reset(wait.Jitter(min(max(lasted, minRetryDelay), maxRetryDelay), 0.1))
	entry.err = err
	if lasted < reportAfter || causeOf(err) == Pending || entry.reported == err.Error() {
		return false
	}
	entry.reported = err.Error()
	return true
}

func (entry *retryEntry) stopRetrying() {
	if entry.retry != nil {
		entry.retry.Stop()
	}
}

// retryAll queues every object whose last attempt did not finish. An attempt that is in progress
// now is repeated too, if it does not finish.
func (t *retryTracker) retryAll() {
	t.epoch.Add(1)
	t.queue.add(t.keys()...)
}

// clear forgets an object and cancels its retry. It reports whether the object was being retried.
func (t *retryTracker) clear(key ownership.Key) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	entry := t.entries[key]
	if entry != nil {
		entry.stopRetrying()
		delete(t.entries, key)
	}
	return entry != nil
}

func (t *retryTracker) keys() []ownership.Key {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.entries))
}

func (t *retryTracker) errors() map[ownership.Key]error {
	t.mu.Lock()
	defer t.mu.Unlock()
	errs := make(map[ownership.Key]error, len(t.entries))
	for key, entry := range t.entries {
		errs[key] = entry.err
	}
	return errs
}
