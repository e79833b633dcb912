package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

// deliveryTimeout is how long after the last write an event may still arrive.
const deliveryTimeout = 30 * time.Second

// A delivery is the work of bringing a steady flow of updates to open watches.
type delivery struct {
	pods, updates    int
	callers, watches int
	selection        func(watch int) selection
	matches          func(watch, pod int) bool
	// onSockets puts each watch of the gateway on a bulk socket of its own.
	onSockets bool
	// asInformers opens each watch as a streaming list with client-go's defaults.
	asInformers bool
}

// delivered is what a delivery cost one server.
type delivered struct {
	cpu     time.Duration
	delays  []time.Duration // of every event, from the start of its write; sorted
	resumed int64           // times that the server closed a watch
}

func (d delivered) delay(percentile int) time.Duration {
	return d.delays[(len(d.delays)-1)*percentile/100]
}

// compare measures the delivery on kube-apiserver and on the gateway, and first
// what the writes cost kube-apiserver with no watch open.
func (d delivery) compare(ctx context.Context, r *rig) (writes time.Duration, direct, gateway delivered, err error) {
	if err := r.setPods(ctx, d.pods); err != nil {
		return 0, direct, gateway, err
	}
	plain := d
	plain.onSockets = false
	unwatched := plain
	unwatched.callers, unwatched.watches = 1, 0
	alone, err := on(ctx, r.direct, func(s *server) (delivered, error) { return unwatched.measure(ctx, r, s, r.updatePod) })
	if err != nil {
		return 0, direct, gateway, err
	}
	if direct, err = on(ctx, r.direct, func(s *server) (delivered, error) { return plain.measure(ctx, r, s, r.updatePod) }); err != nil {
		return 0, direct, gateway, err
	}
	gateway, err = on(ctx, r.gateway("--warm=pods"), func(s *server) (delivered, error) { return d.measure(ctx, r, s, r.updatePod) })
	return alone.cpu, direct, gateway, err
}

// open opens watch i as the caller c.
func (d delivery) open(ctx context.Context, c *client, i int, version uint64) (*stream, error) {
	if d.asInformers {
		s, err := c.streamingList(ctx, podsPath, url.Values{})
		if err == nil {
			_, _, err = s.readState()
		}
		return s, err
	}
	if !d.onSockets {
		return c.watch(ctx, d.selection(i), version)
	}
	socket, err := c.server.openSocket(ctx, c.token)
	if err != nil {
		return nil, err
	}
	return &socket.stream, socket.watch(version, d.selection(i))
}

// measure opens the watches, warms the server up for a second, and then counts
// its CPU time from the first write until every watch has all its events.
func (d delivery) measure(ctx context.Context, r *rig, s *server, write updater) (delivered, error) {
	clients, err := r.connectCrowd(ctx, s, d.callers)
	if err != nil {
		return delivered{}, err
	}
	defer clients.close()
	version, err := clients[0].currentVersion(ctx)
	if err != nil {
		return delivered{}, err
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	a := &audience{followers: make([]follower, d.watches)}
	err = clients.open(d.watches, func(c *client, i int) error {
		opened, err := d.open(ctx, c, i, version)
		if err == nil {
			go func() { fail(fmt.Errorf("watch %d: %w", i, a.follow(ctx, i, c, d.selection(i), opened, version))) }()
		}
		return err
	})
	if err == nil && d.onSockets {
		err = s.checkMirrored(ctx, d.watches)
	}
	if err != nil {
		return delivered{}, err
	}

	var updates []update
	deliver := func(n int) (err error) {
		if updates, err = updateSteadily(ctx, write, n, d.pods); err != nil {
			return err
		}
		return a.await(ctx, d.expected(updates))
	}
	if err := errors.Join(deliver(r.scaled(updatesPerSecond)), s.collectGarbage(ctx)); err != nil {
		return delivered{}, errors.Join(context.Cause(ctx), err)
	}
	if _, err := a.take(updates, d.matches); err != nil {
		return delivered{}, err
	}

	var cost delivered
	if cost.cpu, err = s.cpuDuring(ctx, func() error { return deliver(d.updates) }); err != nil {
		return delivered{}, errors.Join(context.Cause(ctx), err)
	}
	cost.delays, err = a.take(updates, d.matches)
	cost.resumed = a.resumed.Load()
	return cost, err
}

// expected returns the number of events that the updates cause.
func (d delivery) expected(updates []update) (events int64) {
	for i := range d.watches {
		for _, u := range updates {
			if d.matches(i, u.pod) {
				events++
			}
		}
	}
	return events
}

// currentVersion returns the resourceVersion from which a new watch misses nothing.
func (c *client) currentVersion(ctx context.Context) (uint64, error) {
	body, err := c.list(ctx, format{encoding: protobufEncoding}, byName(0).fields)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(string(field(unwrap(body), metadataField, listVersionField)), 10, 64)
}

// An audience records what a number of watches receive.
type audience struct {
	followers []follower
	received  atomic.Int64 // arrivals that have not been taken
	resumed   atomic.Int64
}

type follower struct {
	mu       sync.Mutex
	arrivals []arrival
}

type arrival struct {
	version uint64
	at      time.Time
}

// follow records the events of watch i until it fails. A server may close a
// watch that it finds slow; follow then resumes it, as any client would.
func (a *audience) follow(ctx context.Context, i int, c *client, of selection, s *stream, version uint64) error {
	for {
		next, err := s.next(watch.Modified)
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken event
			a.resumed.Add(1)
			if s, err = c.watch(ctx, of, version); err == nil {
				continue
			}
		}
		if err != nil {
			return err
		}
		version = next
		a.record(i, arrival{version, time.Now()})
	}
}

func (a *audience) record(i int, event arrival) {
	f := &a.followers[i]
	f.mu.Lock()
	defer f.mu.Unlock()
	f.arrivals = append(f.arrivals, event)
	a.received.Add(1)
}

func (a *audience) await(ctx context.Context, events int64) error {
	err := wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, deliveryTimeout, true, func(context.Context) (bool, error) {
		return a.received.Load() >= events, nil
	})
	if err != nil {
		return fmt.Errorf("%d of %d events arrived: %w", a.received.Load(), events, err)
	}
	return nil
}

// take checks that each watch received exactly the updates that match it, in
// order. It returns their sorted delays, and forgets them.
func (a *audience) take(updates []update, matches func(watch, pod int) bool) ([]time.Duration, error) {
	var delays []time.Duration
	for i := range a.followers {
		f := &a.followers[i]
		f.mu.Lock()
		arrivals := f.arrivals
		f.arrivals = nil
		f.mu.Unlock()
		a.received.Add(-int64(len(arrivals)))

		for _, u := range updates {
			if !matches(i, u.pod) {
				continue
			}
			if len(arrivals) == 0 || arrivals[0].version != u.version {
				return nil, fmt.Errorf("watch %d did not receive version %d of %s in its turn", i, u.version, podName(u.pod))
			}
			delays = append(delays, arrivals[0].at.Sub(u.sent))
			arrivals = arrivals[1:]
		}
		if len(arrivals) > 0 {
			return nil, fmt.Errorf("watch %d received version %d, which it should not have", i, arrivals[0].version)
		}
	}
	slices.Sort(delays)
	return delays, nil
}

// noteDelivery says what was subtracted, and whether either server dropped watches.
func (res *result) noteDelivery(d delivery, writes time.Duration, direct, gateway delivered) {
	res.note("%d updates gave %d events. The writes alone cost kube-apiserver %s each, which is subtracted from its figure.",
		d.updates, len(gateway.delays), duration(writes/time.Duration(d.updates)))
	res.note("The median delay, from the start of the write, was %s direct and %s through kubefan.",
		duration(direct.delay(50)), duration(gateway.delay(50)))
	if direct.resumed+gateway.resumed > 0 {
		res.note("Watches closed and resumed: %d by kube-apiserver, %d by kubefan.", direct.resumed, gateway.resumed)
	}
}
