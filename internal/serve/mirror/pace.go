package mirror

import (
	"runtime"
	"sync"
	"time"
)

// A write to a client costs about the same whether it holds one event or several.
// So when changes come faster than a crowd can cheaply be told of each, the crowd is
// woken less often, and each of its writes holds more.
const (
	// crowd is how many subscriptions one change must wake for them to be paced.
	crowd = 64
	// wakeSpacing is the time that waking one subscription earns on one core. A write
	// over HTTP/2 takes a fifth of it.
	wakeSpacing = 250 * time.Microsecond
	// maxWakeDelay bounds what pacing adds to the delay of an event.
	maxWakeDelay = 100 * time.Millisecond
)

// A pacer spaces out the waking of crowds. The first after a lull is woken at once.
type pacer struct {
	mu   sync.Mutex // guards next
	next time.Time  // the earliest time for the next crowd
}

func (p *pacer) wake(subscriptions []*Subscription) {
	if len(subscriptions) >= crowd {
		if delay := p.reserve(len(subscriptions)); delay > 0 {
			time.AfterFunc(delay, func() { wakeAll(subscriptions) })
			return
		}
	}
	wakeAll(subscriptions)
}

// reserve returns how long a crowd of this size must wait.
func (p *pacer) reserve(size int) time.Duration {
	earned := time.Duration(size) * wakeSpacing / time.Duration(runtime.GOMAXPROCS(0))
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	delay := min(max(p.next.Sub(now), 0), maxWakeDelay)
	p.next = now.Add(delay + min(earned, maxWakeDelay))
	return delay
}

func wakeAll(subscriptions []*Subscription) {
	for _, s := range subscriptions {
		s.wake()
	}
}
