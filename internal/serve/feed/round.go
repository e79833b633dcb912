package feed

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// A list is of use only to the readers who arrived before it was sent. So readers are served in
// rounds: all who arrive during one share the lists of the next.

const (
	// roundInterval spaces the rounds that have several readers or open a watch, after a burst of them.
	// On a cluster that is being written, kube-apiserver would hold a list for 100 ms after the last.
	roundInterval = 125 * time.Millisecond
	roundBurst    = 8
	// budgetBurst is for how long the budget of compared objects can be saved up.
	budgetBurst = 2 * time.Second
	// cheapRound is the cost up to which comparisons are sent with no barrier before them.
	cheapRound = 1000
)

// DefaultComparisonBudget is that of PoolOptions. It is enough for a hundred small lists a second.
const DefaultComparisonBudget = 100 * requestCost

// rounds are the state of a feed's rounds.
type rounds struct {
	pace     *rate.Limiter // as roundInterval says
	budget   *rate.Limiter // of the cost of comparisons
	progress upstream.Progress

	mu      sync.Mutex // guards the fields below
	running bool
	next    map[scope]*demand
	paced   bool // whether next has several readers, or one that opens a watch
}

func newRounds(objectsPerSecond int) *rounds {
	return &rounds{
		pace:   rate.NewLimiter(rate.Every(roundInterval), roundBurst),
		budget: rate.NewLimiter(rate.Limit(objectsPerSecond), int(budgetBurst.Seconds())*objectsPerSecond),
	}
}

// spend takes a cost from the budget, if it is there. The last tenth is kept for watches, so that
// a client which lists in a loop does not make a kubelet wait for a probe.
func (r *rounds) spend(cost int, demands []*demand) bool {
	kept := r.budget.Burst() / 10
	if slices.ContainsFunc(demands, func(d *demand) bool { return d.opensWatch }) {
		kept = 0
	}
	return int(r.budget.Tokens()) >= cost+kept && r.budget.AllowN(time.Now(), cost)
}

// A demand is what the readers of one scope ask of one round.
type demand struct {
	scope scope
	// essential is set if a reader has no other proof, so that the budget does not apply.
	essential  bool
	opensWatch bool // as in Freshness, of any reader

	answered chan struct{} // closed once answer or err is set
	// answer is a comparison that covers the scope. If the round had none to give it is a
	// barrier, which covers only its own.
	answer *comparison
	err    error
}

func answer(demands []*demand, c *comparison, err error) {
	for _, d := range demands {
		d.answer, d.err = c, err
		close(d.answered)
	}
}

// join adds a reader to the next round, and returns the demand of each of its scopes.
func (f *Feed) join(want Freshness, essential bool, scopes ...scope) (demands []*demand) {
	r := f.rounds
	r.mu.Lock()
	defer r.mu.Unlock()
	r.paced = r.next != nil || want.OpensWatch
	if r.next == nil {
		r.next = map[scope]*demand{}
	}
	for _, s := range scopes {
		d := r.next[s]
		if d == nil {
			d = &demand{scope: s, answered: make(chan struct{})}
			r.next[s] = d
		}
		d.essential, d.opensWatch = d.essential || essential, d.opensWatch || want.OpensWatch
		demands = append(demands, d)
	}
	if !r.running {
		r.running = true
		go f.runRounds()
	}
	return demands
}

// runRounds starts one round after another for as long as readers join them. A get or list that
// is alone does not slow the pace, so a client that reads in a loop is not held up.
func (f *Feed) runRounds() {
	r := f.rounds
	for {
		if lacking := 1 - r.pace.Tokens(); lacking > 0 {
			f.pause(time.Duration(lacking*float64(roundInterval)) + time.Microsecond)
		}
		r.mu.Lock()
		demands, paced := slices.Collect(maps.Values(r.next)), r.paced
		r.next, r.running = nil, len(demands) > 0
		r.mu.Unlock()
		if len(demands) == 0 {
			return
		} else if paced {
			r.pace.Allow()
		}

		go f.runRound(slices.Clone(demands))
		// A list that takes long does not hold up the next round.
		due, cancel := context.WithTimeout(f.ctx, roundInterval)
		for _, d := range demands {
			select {
			case <-d.answered:
			case <-due.Done():
			}
		}
		cancel()
	}
}

// runRound answers every demand.
func (f *Feed) runRound(demands []*demand) {
	// After a restore of etcd, the same revision may stand for another state.
	if err := f.checkIfRequired(); err != nil {
		answer(demands, nil, f.forReaders(err))
		return
	}
	budget, costOf := f.rounds.budget, f.costs()
	plans, cost := planFor(demands, costOf, int(budget.Tokens())), 0
	for _, p := range plans {
		cost += p.cost
	}
	if cost <= cheapRound && f.rounds.spend(cost, demands) {
		for _, p := range plans {
			go f.carryOut(p, nil)
		}
		return
	}

	// An event that is on its way would spare the comparisons. It is worth a microsecond's wait for each object.
	barrier, err := f.compare(f.barrierScope(), nil)
	if err != nil || f.reaches(f.ctx, barrier.rv, min(inFlightWait, time.Duration(cost)*time.Microsecond)) {
		answer(demands, barrier, f.forReaders(err))
		return
	}
	demands = slices.DeleteFunc(demands, func(d *demand) bool {
		known := f.recent.find(func(c *comparison) bool { return c.rv >= barrier.rv && c.scope.covers(d.scope) })
		if known != nil {
			answer([]*demand{d}, known, nil)
		}
		return known != nil
	})
	for _, p := range planFor(demands, costOf, int(budget.Tokens())) {
		if f.rounds.spend(p.cost, p.demands) || slices.ContainsFunc(p.demands, func(d *demand) bool { return d.essential }) {
			go f.carryOut(p, barrier)
		} else {
			answer(p.demands, barrier, nil)
		}
	}
}

func (f *Feed) carryOut(p plan, barrier *comparison) {
	c, err := f.compare(p.scope, barrier)
	answer(p.demands, c, f.forReaders(err))
}

// forReaders turns the outcome of one of the feed's lists into an error of a Source.
func (f *Feed) forReaders(err error) error {
	switch {
	case err == nil:
		return nil
	case f.stopIfRefused(err) || f.ctx.Err() != nil:
		return mirror.ErrClosed
	default:
		return upstream.Unavailable(err)
	}
}
