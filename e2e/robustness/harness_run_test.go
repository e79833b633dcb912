package robustness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

const (
	roamers    = 20
	shortLease = 2 * time.Second
)

// A run is a cluster, two gateways, and the writers and clients around them.
type run struct {
	random  *rand.Rand
	cluster *cluster
	truth   *truth
	writers *writers
	history *history

	// The stock gateway has the default settings. The wary one has short intervals, so that its
	// leases lapse and its mirrors are checked within seconds instead of minutes. It can afford
	// one comparison a second, so that it needs probes too.
	stock, wary *replica
	links       map[*replica]*proxy.Link

	cohort      *cohort // of the fault that is under way
	stopRoamers func()
}

func startRun(t *testing.T, seed uint64) *run {
	t.Helper()
	r := &run{random: stream(seed, "run"), cluster: startCluster(t), history: &history{}, links: map[*replica]*proxy.Link{}}
	r.truth = recordTruth(t, r.cluster.dynamic)

	settings := replicaSettings{
		CertDir: t.TempDir(), // one certificate, so that a client can move between them
		Warm:    []string{"pods/json", "pods/protobuf", "widgets.example.com/json", "widgets.example.com/protobuf"},
	}
	r.stock = r.startLinkedReplica(t, "stock", settings)
	settings.ReauthorizeAfter, settings.SelfCheckInterval = shortLease, 2*time.Second
	settings.ComparisonBudget = 300
	r.wary = r.startLinkedReplica(t, "wary", settings)

	r.writers = startWriters(t, r.truth, seed)
	for _, resource := range resources {
		must(t, r.writers.own.put(t.Context(), resource, stillNamespace, "rock"))
	}

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	r.stopRoamers = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(r.stopRoamers)
	for i := range roamers {
		name := fmt.Sprintf("roamer %d", i)
		c := &roamer{r.reader(name), stream(seed, name), r.replicas()}
		running.Go(func() { c.run(ctx) })
	}
	return r
}

func (r *run) startLinkedReplica(t *testing.T, name string, settings replicaSettings) *replica {
	t.Helper()
	upstream, link := proxy.StartLink(t, r.cluster.gateway)
	replica := startReplica(t, r.cluster, name, upstream, settings)
	r.links[replica] = link
	return replica
}

func (r *run) reader(name string) reader {
	return reader{name: name, truth: r.truth, history: r.history}
}

func (r *run) replicas() []*replica { return r.preferring(r.stock) }

func (r *run) preferring(home *replica) []*replica {
	if home == r.stock {
		return []*replica{r.stock, r.wary}
	}
	return []*replica{r.wary, r.stock}
}

func (r *run) setLinks(c proxy.Condition) {
	for _, l := range r.links {
		l.Set(c)
	}
}

// A mirror is one that a replica keeps.
type mirror struct {
	replica  *replica
	resource resource
	form     form
}

func (r *run) mirrors() []mirror {
	var mirrors []mirror
	for _, replica := range r.replicas() {
		for _, resource := range mirrored {
			for _, form := range formsOf(resource)[:2] {
				mirrors = append(mirrors, mirror{replica, resource, form})
			}
		}
	}
	return mirrors
}

// request returns a request for everything in the mirror.
func (m mirror) request(mode mode) request {
	q := plain(all(m.resource), mode)
	q.form = m.form
	return q
}

func (m mirror) String() string {
	return fmt.Sprintf("the %s gateway's %s in %s", m.replica.name, m.resource.Resource, m.form)
}

// list reads the whole of a mirror.
func (r *run) list(t *testing.T, m mirror, mode mode) *read {
	return r.reader("the test").sendWithin(t.Context(), patience, m.replica, m.request(mode))
}

// strike puts the gateways through one fault, and returns once they have recovered.
func (r *run) strike(t *testing.T, f fault) {
	r.writers.resume()
	r.cohort = r.startCohort(t, f)
	mismatches := map[*replica]int{}
	for _, replica := range r.replicas() {
		mismatches[replica] = replica.counter(t, mismatchesMetric)
	}

	s := strike{name: f.name, from: time.Now(), losesHistory: f.losesHistory, startsServer: f.startsServer}
	defer func() {
		s.until, s.revision = time.Now(), r.cluster.revision(t)
		r.history.strikes = append(r.history.strikes, s)
	}()
	f.inject(r, t)

	r.writers.resume()
	r.writers.burst(t, 3)
	r.writers.pause(t)
	r.cohort.awaitConvergence(t)
	r.awaitMirrors(t)
	r.truth.retireEpochs()
	r.cohort.stop()

	for replica, before := range mismatches {
		if n := replica.counter(t, mismatchesMetric) - before; n > 0 && !f.forksHistory {
			t.Errorf("the %s gateway found %d mirrors to differ from the upstream, and no restore explains that", replica.name, n)
		}
	}
}

// awaitMirrors returns once every mirror answers and equals the truth. The writers
// must be paused.
func (r *run) awaitMirrors(t *testing.T) {
	t.Helper()
	for _, m := range r.mirrors() {
		eventually(t, func() error {
			list := r.list(t, m, staleList)
			if !list.accepted || list.source != fromMirror {
				return fmt.Errorf("the mirror is not back: %s", list)
			}
			return cached{m.String(), list.selection, true, list.page.objects}.equals(r.truth.state(list.selection))
		})
	}
}

// validate stops the clients and the writers, and checks the history against the truth.
func (r *run) validate(t *testing.T) {
	t.Helper()
	defer func() {
		if t.Failed() {
			r.history.save(t)
		}
	}()
	r.stopRoamers()
	r.writers.pause(t)
	r.history.epochs = r.truth.snapshot(r.cluster.revision(t))
	r.history.report(t)
}
