// Package meter finds out which callers take the most of a server.
//
// Its memory is bounded: a caller has an account while it has a request open, and of
// the others only the most recent keep theirs. A request takes a lock to open its
// account and to close it. Charging one is an atomic addition.
package meter

import (
	"cmp"
	"container/list"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kubefan/kubefan/internal/kube/status"
)

const (
	// A rate is the mean over between one and two periods.
	period = 10 * time.Second
	// maxIdle bounds the accounts that no request has open.
	maxIdle = 1000
	// maxNameSize is in bytes. Names that begin with the same share an account.
	maxNameSize = 512
	// A share is of at least these rates, or on a quiet server one request would be heavy.
	quietRequests, quietBytes = 10, 10_000
)

// A Meter keeps an account for each caller. It is safe for concurrent use.
type Meter struct {
	mu       sync.Mutex // guards the fields below, and the accounts' own
	accounts map[string]*Account
	idle     list.List    // of the accounts with no holder, most recently closed first
	markedAt [2]time.Time // when each of an account's marks was made
}

// New returns a meter. Unless it is Run, its rates are means since now.
func New() *Meter {
	now := time.Now()
	return &Meter{accounts: map[string]*Account{}, markedAt: [2]time.Time{now, now}}
}

// A Quantity is something that a caller is charged for.
type Quantity int

// What an account counts. Forwarded and Limited are among the Requests.
const (
	Requests Quantity = iota
	Forwarded
	Limited
	Bytes
	quantities
)

type reading [quantities]int64

// An Account is what one caller has taken. It is safe for concurrent use.
type Account struct {
	meter   *Meter
	name    string
	charged [quantities]atomic.Int64
	watches atomic.Int64

	// meter.mu guards these.
	holders int
	idle    *list.Element // nil while there is a holder
	marks   [2]reading    // at the last two ends of a period, the older first
}

// Open returns a caller's account, which must be closed.
func (m *Meter) Open(name string) *Account {
	name = name[:min(len(name), maxNameSize)]
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.accounts[name]
	if a == nil {
		a = &Account{meter: m, name: strings.Clone(name)}
		m.accounts[a.name] = a
	}
	if a.holders++; a.idle != nil {
		m.idle.Remove(a.idle)
		a.idle = nil
	}
	return a
}

// Close ends the hold that Open gave.
func (a *Account) Close() {
	m := a.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	if a.holders--; a.holders > 0 {
		return
	}
	if a.idle = m.idle.PushFront(a); m.idle.Len() > maxIdle {
		delete(m.accounts, m.idle.Remove(m.idle.Back()).(*Account).name)
	}
}

// Charge adds to what the caller has taken.
func (a *Account) Charge(q Quantity, amount int) { a.charged[q].Add(int64(amount)) }

// AddWatches changes the number of the caller's open watches.
func (a *Account) AddWatches(delta int) { a.watches.Add(int64(delta)) }

func (a *Account) read() (r reading) {
	for q := range r {
		r[q] = a.charged[q].Load()
	}
	return r
}

// Run keeps the rates recent until ctx ends.
func (m *Meter) Run(ctx context.Context) {
	for ticks := time.Tick(period); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			m.mark()
		}
	}
}

func (m *Meter) mark() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.markedAt = [2]time.Time{m.markedAt[1], time.Now()}
	for _, a := range m.accounts {
		a.marks = [2]reading{a.marks[1], a.read()}
	}
}

// Heaviest returns the traffic of all callers together, how many have any, and the n
// with the largest share of its watches, requests or bytes.
func (m *Meter) Heaviest(n int) (total status.Traffic, active int, heaviest []status.Caller) {
	callers := m.callers()
	for _, c := range callers {
		total.Watches += c.Watches
		total.RequestsPerSecond += c.RequestsPerSecond
		total.ForwardedPerSecond += c.ForwardedPerSecond
		total.LimitedPerSecond += c.LimitedPerSecond
		total.BytesPerSecond += c.BytesPerSecond
	}
	weight := func(c *status.Caller) float64 {
		return max(
			float64(c.Watches)/float64(max(total.Watches, 1)),
			c.RequestsPerSecond/max(total.RequestsPerSecond, quietRequests),
			c.BytesPerSecond/max(total.BytesPerSecond, quietBytes),
		)
	}
	slices.SortFunc(callers, func(a, b status.Caller) int {
		return cmp.Or(cmp.Compare(weight(&b), weight(&a)), strings.Compare(a.User, b.User))
	})
	return total, len(callers), callers[:min(n, len(callers))]
}

func (m *Meter) callers() []status.Caller {
	m.mu.Lock()
	defer m.mu.Unlock()
	seconds := max(time.Since(m.markedAt[0]), time.Second).Seconds()
	callers := make([]status.Caller, 0, len(m.accounts))
	for name, a := range m.accounts {
		now := a.read()
		rate := func(q Quantity) float64 { return float64(now[q]-a.marks[0][q]) / seconds }
		traffic := status.Traffic{
			Watches:            int(a.watches.Load()),
			RequestsPerSecond:  rate(Requests),
			ForwardedPerSecond: rate(Forwarded),
			LimitedPerSecond:   rate(Limited),
			BytesPerSecond:     rate(Bytes),
		}
		if traffic != (status.Traffic{}) {
			callers = append(callers, status.Caller{User: name, Traffic: traffic})
		}
	}
	return callers
}
