package robustness

import (
	"context"
	"math/rand/v2"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

var (
	labelSelectors = []string{"", "", "app=web", "app=db", "app!=web", "app in (web,queue)", "canary", "!canary", "app=db,canary=true"}
	fieldSelectors = []string{"", "", "", "spec.nodeName=n1", "spec.nodeName!=n1", "metadata.name=x-0", "metadata.name!=x-1", "metadata.namespace=a"}
)

func randomSelection(random *rand.Rand, r resource) selection {
	byLabel, err := labels.Parse(pick(random, labelSelectors))
	if err != nil {
		panic(err)
	}
	return selection{
		resource:  r,
		namespace: pick(random, append([]string{"", ""}, namespaces...)),
		labels:    byLabel,
		fields:    fields.ParseSelectorOrDie(pick(random, fieldSelectors)),
	}
}

// vary returns a request for s in which every other choice is random.
func vary(random *rand.Rand, s selection, m mode) request {
	return request{
		selection: s,
		mode:      m,
		form:      pick(random, formsOf(s.resource)),
		transport: pick(random, append([]transport{overHTTP2, overHTTP2}, transports...)), // the others cost a handshake
		caller:    pick(random, callers),
		bookmarks: m.sendInitialEvents == "true" || random.IntN(3) > 0,
	}
}

// A roamer is a client that makes random reads. It picks a selection, reads it a few times,
// each time in another way and from either replica, and then picks the next.
type roamer struct {
	reader
	random   *rand.Rand
	replicas []*replica
}

func (c *roamer) run(ctx context.Context) {
	for ctx.Err() == nil {
		s := randomSelection(c.random, pick(c.random, []resource{pods, pods, widgets, gadgets}))
		rv := c.read(ctx, s, pick(c.random, openingModes), 0)
		for n := c.random.IntN(8); n > 0 && rv != 0 && ctx.Err() == nil; n-- {
			m := resume
			if c.random.IntN(2) == 0 {
				m = pick(c.random, laterModes)
			}
			rv = c.read(ctx, s, m, rv)
		}
	}
}

// read returns the revision to go on from, or 0 if the client must start again.
func (c *roamer) read(ctx context.Context, s selection, m mode, rv uint64) uint64 {
	q := vary(c.random, s, m)
	q.rv = rv
	// Three seconds is the shortest watch that gets a bookmark.
	q.timeout = pick(c.random, []time.Duration{0, time.Second, 3 * time.Second, 3 * time.Second})
	q.limit = pick(c.random, []int{0, 2, 5})
	if _, narrowed := s.fields.RequiresExactMatch("metadata.namespace"); narrowed && s.namespace == "" {
		// kube-apiserver itself cuts such a list short. It makes the token relative to
		// the namespace, and reads it as relative to the resource.
		q.limit = 0
	}
	hangUpAfter := 4 * time.Second
	if m.watch {
		hangUpAfter = upTo(c.random, hangUpAfter)
	}

	r := c.sendWithin(ctx, hangUpAfter, pick(c.random, c.replicas), q)
	for r.page.next != "" {
		q.mode, q.rv, q.token = nextPage, r.page.rv, r.page.next
		if n := len(r.page.objects); n > 0 {
			q.after = r.page.objects[n-1].key
		}
		sleep(ctx, upTo(c.random, 100*time.Millisecond))
		r = c.sendWithin(ctx, hangUpAfter, pick(c.random, c.replicas), q)
	}
	sleep(ctx, upTo(c.random, 400*time.Millisecond))

	positions := r.positions()
	switch {
	case r.code == http.StatusGone:
		return 0
	case len(positions) == 0:
		return rv
	case c.random.IntN(4) == 0:
		return pick(c.random, positions) // as if the rest had been lost on the way
	default:
		return positions[len(positions)-1]
	}
}
