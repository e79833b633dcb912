package routes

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
	meterPeriod = 10 * time.Second
	// maxIdleAccounts bounds the accounts that no request has open.
	maxIdleAccounts = 1000
	// maxAccountName is in bytes. Names that begin with the same share an account.
	maxAccountName = 512
	// A caller's traffic is compared with at least these rates. Otherwise one request would
	// make it the heaviest on a quiet server.
	quietRequests, quietBytes = 10, 10_000
)

// A Meter finds out which callers take the most of a server. It is safe for concurrent use.
//
// Its memory is bounded: a caller has an account while it has a request open, and of
// the others only the most recent keep theirs. A request takes a lock to open its
// account and to close it. Charging one is an atomic addition.
type Meter struct {
	mu       sync.Mutex // guards the fields below, and the accounts' own
	accounts map[string]*account
	idle     list.List    // of the accounts with no holder, most recently closed first
	markedAt [2]time.Time // when each of an account's marks was made
}

// newMeter returns a meter. Unless it is Run, its rates are means since now.
func newMeter() *Meter {
	now := time.Now()
	return &Meter{accounts: map[string]*account{}, markedAt: [2]time.Time{now, now}}
}

// A quantity is something that a caller is charged for.
type quantity int

// What an account counts. chargeForwarded and chargeLimited are among the chargeRequests.
const (
	chargeRequests quantity = iota
	chargeForwarded
	chargeLimited
	chargeBytes
	quantities
)

type reading [quantities]int64

// An account is what one caller has taken. It is safe for concurrent use.
type account struct {
	meter   *Meter
	name    string
	charged [quantities]atomic.Int64
	watches atomic.Int64

	// meter.mu guards these.
	holders int
	idle    *list.Element // nil while there is a holder
	marks   [2]reading    // at the last two ends of a period, the older first
}

// open returns a caller's account, which must be closed.
func (m *Meter) open(name string) *account {
	name = name[:min(len(name), maxAccountName)]
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.accounts[name]
	if a == nil {
		a = &account{meter: m, name: strings.Clone(name)}
		m.accounts[a.name] = a
	}
	if a.holders++; a.idle != nil {
		m.idle.Remove(a.idle)
		a.idle = nil
	}
	return a
}

// close ends the hold that open gave.
func (a *account) close() {
	m := a.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	if a.holders--; a.holders > 0 {
		return
	}
	if a.idle = m.idle.PushFront(a); m.idle.Len() > maxIdleAccounts {
		delete(m.accounts, m.idle.Remove(m.idle.Back()).(*account).name)
	}
}

// charge adds to what the caller has taken.
func (a *account) charge(q quantity, amount int) { a.charged[q].Add(int64(amount)) }

// addWatches changes the number of the caller's open watches.
func (a *account) addWatches(delta int) { a.watches.Add(int64(delta)) }

func (a *account) read() (r reading) {
	for q := range r {
		r[q] = a.charged[q].Load()
	}
	return r
}

// Run keeps the rates recent until ctx ends.
func (m *Meter) Run(ctx context.Context) {
	for ticks := time.Tick(meterPeriod); ; {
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
// with the largest part of its watches, requests or bytes.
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
		rate := func(q quantity) float64 { return float64(now[q]-a.marks[0][q]) / seconds }
		traffic := status.Traffic{
			Watches:            int(a.watches.Load()),
			RequestsPerSecond:  rate(chargeRequests),
			ForwardedPerSecond: rate(chargeForwarded),
			LimitedPerSecond:   rate(chargeLimited),
			BytesPerSecond:     rate(chargeBytes),
		}
		if traffic != (status.Traffic{}) {
			callers = append(callers, status.Caller{User: name, Traffic: traffic})
		}
	}
	return callers
}
