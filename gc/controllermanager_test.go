//go:build controllermanager

package gc_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/gc"
)

var graphs = flag.Int("graphs", 60, "how many random graphs, and as many trees, to compare")

// recheckAfter is how long to wait for kube-controller-manager to make a write that it should not.
const recheckAfter = 2 * time.Second

// Each script is played under our collector, which supplies the states of the random
// trees, and then under Kubernetes', which has to reach the same after every step.
func TestKubeControllerManagerEndsInTheSameStates(t *testing.T) {
	random := newRandom(t)
	scripts := slices.Concat(cascades, randomGraphs(random, *graphs))

	ours := startCollector(t, cluster.Admin(), worldResources)
	for range *graphs {
		scripts = append(scripts, recordRandomTree(random, ours))
	}
	ours.Stop()
	ours = startCollector(t, cluster.Admin(), gc.Options{})
	play(t, scripts, ours.settleOn)
	ours.Stop()

	theirs, err := cluster.StartGarbageCollector(t.Context(), nil, cluster.Admin(), "--kube-api-qps=1000", "--kube-api-burst=1000")
	must(t, err)
	defer func() { must(t, theirs.Kill()) }()
	newWorld(t, "a ghost").await()

	// Nothing says when it has settled, so each stage is checked again after a pause.
	states := 0
	play(t, scripts, func(s stage) {
		for _, e := range s {
			e.await(e.want...)
		}
		time.Sleep(recheckAfter)
		s.expect()
		states += len(s)
	})
	t.Logf("%d scripts passed through the same %d states under both", len(scripts), states)
}

// recordRandomTree plays a tree with finalizers, in which deletions get stuck half way. With
// several owners, or a dependent that does not block, Kubernetes' result would depend on a race.
func recordRandomTree(random *rand.Rand, c collector) (s script) {
	names := make([]string, 4+random.IntN(6))
	for i := range names {
		names[i] = fmt.Sprint(pick(random, "c", "widget", "secret"), i)
		line := names[i]
		if i > 0 {
			line += " " + pick(random, names[:i]...) + "!"
		}
		s.given = append(s.given, line+pick(random, "", "", "", " +hold", " +hold", " +orphan", " +foreground"))
	}
	w := newWorld(c.t, s.given...)
	c.settle()
	s.want = w.state()
	for state := s.want; len(s.steps) < 5 && len(state) > 0; {
		// Above an object that is or was in foreground deletion, Kubernetes suspects a cycle,
		// and what it does next depends on a race.
		allowed := policies
		if slices.ContainsFunc(state, func(line string) bool { return strings.HasSuffix(line, "...") }) {
			allowed = []metav1.DeletionPropagation{background, orphan}
		}
		line := pick(random, state...)
		next := step{name: strings.Fields(line)[0]}
		if !strings.HasSuffix(line, "...") {
			next.policy = pick(random, allowed...)
		} else if !strings.Contains(line, "+hold") {
			next.policy = orphan
		}
		next.take(w)
		c.settle()
		state = w.state()
		next.want = state
		s.steps = append(s.steps, next)
	}
	return s
}
