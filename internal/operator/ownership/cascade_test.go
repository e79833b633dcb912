package ownership

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/testkit/property"
)

// A simulation applies the rules as a collector does, to a cluster that is the graph itself.
// After the start it looks only at the objects that the graph reports as affected.
type simulation struct {
	t     rapid.TB
	graph *Graph
	queue []Key
	// pick chooses which of n queued objects is next.
	pick func(n int) int
	// removed has the names of the objects that have gone, in that order.
	removed []string
}

func simulate(t rapid.TB, g *Graph) *simulation {
	s := &simulation{t: t, graph: g, pick: func(int) int { return 0 }}
	for _, o := range g.Objects() {
		s.queue = append(s.queue, o.Key)
	}
	return s
}

// readOwner stands in for the collector's read of an owner from the cluster.
func (s *simulation) readOwner(o *Object, ref metav1.OwnerReference) State {
	resource := keyOf(ref.Name).Resource
	if ref.Kind != resource.Kind || resource.Namespaced && o.Namespace == "" {
		return Unresolvable
	}
	for _, owner := range s.graph.Objects() {
		if owner.Name == ref.Name && owner.UID == ref.UID && (!resource.Namespaced || owner.Namespace == o.Namespace) {
			return owner.State()
		}
	}
	return Absent
}

func (s *simulation) decide(o *Object) *Action {
	states, enough := s.graph.OwnerStates(o)
	for i, ref := range o.Owners {
		if !enough && states[i] != Orphaning {
			states[i] = s.readOwner(o, ref)
		}
	}
	return cmp.Or(s.graph.DecideAsDependent(o, states, false), s.graph.DecideAsOwner(o))
}

func (s *simulation) write(o *Object, action *Action) {
	var affected []Key
	if after, removable := action.Outcome(o); removable {
		affected, s.removed = s.graph.Remove(o.Key), append(s.removed, o.Name)
	} else {
		affected, _ = s.graph.Set(after)
	}
	// The graph returns them in the order of a map, which a seed would not reproduce.
	slices.SortFunc(affected, func(a, b Key) int { return cmp.Compare(a.UID, b.UID) })
	s.queue = append(s.queue, affected...)
}

func (s *simulation) delete(name string, policy metav1.DeletionPropagation) {
	s.write(s.graph.Get(keyOf(name)), &Action{Verb: Delete, Policy: policy})
}

// settle works until the queue is empty, and fails the test if that leaves any work undone.
func (s *simulation) settle() {
	s.t.Helper()
	for steps := 0; len(s.queue) > 0; steps++ {
		if steps > 10_000 {
			s.t.Fatalf("the cascade does not end: %s", s)
		}
		i := s.pick(len(s.queue))
		o := s.graph.Get(s.queue[i])
		if s.queue = slices.Delete(s.queue, i, i+1); o == nil {
			continue
		}
		if action := s.decide(o); action != nil {
			s.write(o, action)
		}
	}
	for _, o := range s.graph.Objects() {
		if action := s.decide(o); action != nil {
			s.t.Fatalf("%s was never reported as affected, and needs %q: %s", o.Name, describeAction(action), s)
		}
	}
}

// String describes the objects that are left, in the order of their names.
func (s *simulation) String() string {
	var all []string
	for _, o := range s.graph.Objects() {
		all = append(all, describe(o))
	}
	slices.Sort(all)
	return strings.Join(all, ", ")
}

func TestDeletionCascadesAsInKubernetes(t *testing.T) {
	// Each case deletes a, and names the objects that go, in order, and those that are left.
	for name, tc := range map[string]struct {
		graph         string
		policy        metav1.DeletionPropagation
		removed, left string
	}{
		"background goes from the top":     {"a, b a!, c b!, z", background, "a b c", "z"},
		"foreground goes from the bottom":  {"a, b a!, c b!, z", foreground, "c b a", "z"},
		"orphan keeps the dependents":      {"a, b a!, c b!", orphan, "a", "b, c b!"},
		"another owner keeps a dependent":  {"a, z, b a! z, c b", foreground, "a", "b z, c b, z"},
		"both owners go":                   {"a, b a, c a, d b c", background, "a b c d", ""},
		"a dependent that orphans its own": {"a, b a +orphan, c b", background, "a b", "c"},
		"a terminating owner still owns":   {"a +other, b a", background, "", "a terminating +other, b a"},
		"a finalizer holds those blocked":  {"a, b a! +other", foreground, "", "a terminating +foregroundDeletion, b a! terminating +other"},
		"and does not hold the others":     {"a, b a +other", foreground, "a", "b a terminating +other"},
		"an owner that outlives its turn":  {"a +other, b a", foreground, "b", "a terminating +other"},
		"a cycle in the background":        {"a c!, b a!, c b!", background, "a b c", ""},
		"a cycle in the foreground":        {"a b!, b a!", foreground, "a b", ""},
		"a cycle that is orphaned":         {"a c!, b a!, c b!", orphan, "a", "b, c b!"},
		"a cycle below the deleted object": {"a, b a c, c b", background, "a", "b c, c b"},
		"an object that owns itself":       {"a a!", foreground, "a", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := simulate(t, graphOf(tc.graph))
			if s.settle(); len(s.removed) > 0 {
				t.Fatalf("%q went before anything was deleted", s.removed)
			}
			s.delete("a", tc.policy)
			s.settle()
			if removed := strings.Join(s.removed, " "); removed != tc.removed || s.String() != tc.left {
				t.Errorf("removed %q and left %q, want %q and %q", removed, s, tc.removed, tc.left)
			}
		})
	}
}

func TestCollectorThatStartsLateDealsWithWhatItFinds(t *testing.T) {
	for name, tc := range map[string]struct {
		graph, dependent string
		change           func(*metav1.OwnerReference)
		left             string
	}{
		"an owner that never existed":       {graph: "", dependent: "d a", left: ""},
		"an owner that was made again":      {"a", "d a", func(ref *metav1.OwnerReference) { ref.UID = "old" }, "a"},
		"the right UID with the wrong name": {"a", "d a", func(ref *metav1.OwnerReference) { ref.Name = "b" }, "a"},
		"a kind that is not served":         {"", "d a", func(ref *metav1.OwnerReference) { ref.Kind = "Gadget" }, "d a"},
		"an owner in another namespace":     {graph: "a @other, b a @other", dependent: "d a", left: "a, b a"},
		"which orphans all the same":        {graph: "a @other orphaning", dependent: "d a", left: "d"},
		"a cluster-scoped owner":            {graph: "node", dependent: "d node", left: "d node, node"},
		"a cluster-scoped owner is gone":    {graph: "node2 node", dependent: "d node", left: ""},
		"a namespaced owner of a Node":      {graph: "", dependent: "node a", left: "node a"},
		"one owner orphans, one is gone":    {graph: "a orphaning", dependent: "d a gone", left: "d"},
		"a cycle in which all wait":         {graph: "a d! foreground, b a! foreground", dependent: "d b! foreground", left: ""},
	} {
		t.Run(name, func(t *testing.T) {
			g, o := graphOf(tc.graph), object(tc.dependent)
			if tc.change != nil {
				tc.change(&o.Owners[0])
			}
			g.Set(o)
			s := simulate(t, g)
			if s.settle(); s.String() != tc.left {
				t.Errorf("left %q, want %q", s, tc.left)
			}
		})
	}
}

// A model maps the name of each object to its owner references, written as for object. It
// knows only where a deletion ends, and nothing of the steps on the way.
type model map[string][]string

func (m model) delete(name string, policy metav1.DeletionPropagation) {
	delete(m, name)
	for dependent, owners := range m {
		left := slices.DeleteFunc(slices.Clone(owners), func(owner string) bool { return strings.TrimSuffix(owner, "!") == name })
		m[dependent] = left
		if len(owners) > 0 && len(left) == 0 && policy != orphan {
			m.delete(dependent, background)
		}
	}
}

func (m model) String() string {
	var all []string
	for name, owners := range m {
		all = append(all, strings.Join(append([]string{name}, owners...), " "))
	}
	slices.Sort(all)
	return strings.Join(all, ", ")
}

func TestRandomDeletionsEndAsTheModelSaysInAnyOrderOfWork(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		all := strings.Fields("a b c d e f g h")[:rapid.IntRange(1, 8).Draw(t, "objects")]
		m := model{}
		for _, name := range all {
			m[name] = nil
			// Any object may be an owner, so there are cycles too.
			for _, owner := range rapid.SliceOfNDistinct(rapid.SampledFrom(all), 0, min(3, len(all)), rapid.ID).Draw(t, "owners") {
				m[name] = append(m[name], owner+rapid.SampledFrom([]string{"!", ""}).Draw(t, "blocks"))
			}
		}
		s := simulate(t, graphOf(m.String()))
		s.pick = func(n int) int { return rapid.IntRange(0, n-1).Draw(t, "next") }

		for len(m) > 0 {
			name := rapid.SampledFrom(slices.Sorted(maps.Keys(m))).Draw(t, "deleted")
			policy := rapid.SampledFrom([]metav1.DeletionPropagation{background, foreground, orphan}).Draw(t, "policy")
			step := fmt.Sprintf("deleting %s (%s) from %q", name, policy, m)
			m.delete(name, policy)
			s.delete(name, policy)
			if s.settle(); s.String() != m.String() {
				t.Fatalf("%s left %q, want %q", step, s, m)
			}
		}
	})
}
