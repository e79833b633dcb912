package gc_test

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var seed = flag.Uint64("seed", 1, "of the random ownership graphs; 0 takes a random one")

func newRandom(t *testing.T) *rand.Rand {
	chosen := cmp.Or(*seed, rand.Uint64())
	t.Logf("-seed=%d", chosen)
	return rand.New(rand.NewPCG(chosen, 0))
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

var policies = []metav1.DeletionPropagation{background, foreground, orphan}

// A model is the owners of each object. It has no finalizers, so that the end of a
// cascade does not depend on the order of its parts.
type model map[string][]string

func ownerOf(word string) string { return strings.TrimRight(word, "~!") }

func unresolvable(name, word string) bool {
	return kindOf(word) == alien || kindOf(name) == gadget && kindOf(word) != gadget
}

func (m model) exists(name, word string) bool {
	_, found := m[ownerOf(word)]
	namespace := kindOf(word).namespace
	return found && !strings.Contains(word, "~") && (namespace == "" || namespace == kindOf(name).namespace)
}

func (m model) collect() {
	for before := lines(nil); !slices.Equal(before, m.lines()); {
		before = m.lines()
		for name, owners := range m {
			if len(owners) == 0 || slices.ContainsFunc(owners, func(word string) bool { return unresolvable(name, word) }) {
				continue
			}
			if m[name] = slices.DeleteFunc(owners, func(word string) bool { return !m.exists(name, word) }); len(m[name]) == 0 {
				delete(m, name)
			}
		}
	}
}

func (m model) delete(name string, policy metav1.DeletionPropagation) {
	if delete(m, name); policy == orphan {
		for dependent, owners := range m {
			m[dependent] = slices.DeleteFunc(owners, func(word string) bool { return strings.TrimSuffix(word, "!") == name })
		}
	}
	m.collect()
}

func (m model) lines() (all lines) {
	for name, owners := range m {
		all = append(all, strings.Join(append([]string{name}, owners...), " "))
	}
	slices.Sort(all)
	return all
}

// randomGraph has several owners, cycles, and every sort of invalid reference.
func randomGraph(random *rand.Rand) script {
	names := make([]string, 4+random.IntN(6))
	for i := range names {
		names[i] = fmt.Sprint(pick(random, "c", "c", "c", "widget", "widget", "secret", "gadget", "far"), i)
	}
	m := model{}
	for i, name := range names {
		m[name] = nil
		for range min(i, pick(random, 1, 1, 1, 2, 2, 3)) {
			word := pick(random, names[:i]...)
			switch random.IntN(20) {
			case 0, 1, 2, 3:
				word = pick(random, names...)
			case 4:
				word = pick(random, "ghost", "gadgetghost", word+"~", "alien")
			}
			if ownerOf(word) == name || slices.ContainsFunc(m[name], func(other string) bool { return ownerOf(other) == ownerOf(word) }) {
				continue
			}
			// Such an object is never collected, so it must not block. And Kubernetes does
			// not look at its other owners again once that reference has been orphaned.
			if unresolvable(name, word) {
				m[name] = []string{word}
				break
			}
			m[name] = append(m[name], word+pick(random, "", "!"))
		}
	}

	s := script{given: m.lines()}
	m.collect()
	s.want = m.lines()
	for len(s.steps) < 3 && len(m) > 0 {
		name, policy := pick(random, slices.Sorted(maps.Keys(m))...), pick(random, policies...)
		m.delete(name, policy)
		s.steps = append(s.steps, step{name, policy, m.lines()})
	}
	return s
}

func randomGraphs(random *rand.Rand, n int) (scripts []script) {
	for range n {
		scripts = append(scripts, randomGraph(random))
	}
	return scripts
}

func TestRandomGraphsEndAsTheModelSays(t *testing.T) {
	c := startCollector(t, cluster.Admin(), worldResources)
	play(t, randomGraphs(newRandom(t), 20), c.settleOn)
}

func TestCollectorsThatDieInMidCascadeLoseNothing(t *testing.T) {
	random := newRandom(t)
	deaths := 0
	play(t, randomGraphs(random, 4), func(s stage) {
		for collectUntilDeath(t, 1+random.Int64N(6)) {
			deaths++
		}
		s.expect()
	})
	if deaths == 0 {
		t.Error("no collector died")
	}
}

// collectUntilDeath runs a new collector that is cut off after some writes, and reports whether it came to that.
func collectUntilDeath(t *testing.T, writes int64) bool {
	p, dead := newProxy(), make(chan struct{})
	var made atomic.Int64
	p.Fail(func(r *http.Request) error {
		if r.Method == http.MethodGet || strings.Contains(r.URL.Path, "/events") {
			return nil
		}
		n := made.Add(1)
		if n == writes+1 {
			close(dead)
		}
		if n > writes {
			return errors.New("dead")
		}
		return nil
	})
	c := startCollector(t, p.config(), worldResources)
	defer c.Stop()
	settled := make(chan error, 1)
	go func() { settled <- c.Settled(t.Context()) }()
	select {
	case <-dead:
		return true
	case err := <-settled:
		must(t, err)
		return false
	}
}
