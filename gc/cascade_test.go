package gc_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type lines = []string

// A step deletes an object, or with no policy lifts its hold.
type step struct {
	name   string
	policy metav1.DeletionPropagation
	want   lines
}

func (s step) take(w *world) {
	w.t.Helper()
	if s.policy == "" {
		w.lift(s.name)
	} else {
		w.delete(s.name, s.policy)
	}
}

// A script is some objects, what is left of them untouched, and what is left after each step.
type script struct {
	name        string
	given, want lines
	steps       []step
}

// cascades are what Kubernetes does. The comparison with kube-controller-manager plays them too.
var cascades = []script{
	{"background reaches every level and kind",
		lines{"gadget", "widget gadget", "a widget", "secret a", "b"}, lines{"gadget", "widget gadget", "a widget", "secret a", "b"},
		[]step{{"gadget", background, lines{"b"}}}},
	{"orphan removes only the reference",
		lines{"a", "b a!", "widget a b", "c b"}, lines{"a", "b a!", "widget a b", "c b"},
		[]step{{"a", orphan, lines{"b", "widget b", "c b"}}}},
	{"orphan reaches a terminating dependent",
		lines{"a", "b a +hold"}, lines{"a", "b a +hold"},
		[]step{{"b", background, lines{"a", "b a +hold ..."}}, {"a", orphan, lines{"b +hold ..."}}}},
	{"foreground waits for blockers at every level",
		lines{"a", "widget a!", "c widget! +hold"}, lines{"a", "widget a!", "c widget! +hold"},
		[]step{{"a", foreground, lines{"a +foreground ...", "widget a! +foreground ...", "c widget! +hold ..."}}, {"c", "", nil}}},
	{"foreground does not wait for what does not block",
		lines{"a", "b a +hold"}, lines{"a", "b a +hold"},
		[]step{{"a", foreground, lines{"b a +hold ..."}}}},
	{"a dependent lives until its last owner goes",
		lines{"a", "b", "c", "d a b! c"}, lines{"a", "b", "c", "d a b! c"},
		[]step{{"a", background, lines{"b", "c", "d b! c"}}, {"b", foreground, lines{"c", "d c"}}, {"c", background, nil}}},
	{"an owner that another finalizer keeps still owns",
		lines{"a +hold", "b a"}, lines{"a +hold", "b a"},
		[]step{{"a", background, lines{"a +hold ...", "b a"}}, {"a", "", nil}}},
	{"a dependent's own finalizer chooses its policy",
		lines{"a", "b a +orphan", "c b", "d a +foreground", "e d! +hold"}, lines{"a", "b a +orphan", "c b", "d a +foreground", "e d! +hold"},
		[]step{{"a", background, lines{"c", "d a +foreground ...", "e d! +hold ..."}}}},
	{"an owner that never existed, or has another UID, is gone",
		lines{"a", "b ghost", "c a~", "d a ghost"}, lines{"a", "d a"}, nil},
	{"an owner in another namespace is gone",
		lines{"a", "far1 a", "gadget", "far2 a gadget"}, lines{"a", "gadget", "far2 gadget"}, nil},
	{"what is cluster-scoped outlives a namespaced owner",
		lines{"a", "gadget a"}, lines{"a", "gadget a"},
		[]step{{"a", background, lines{"gadget a"}}}},
	{"an owner of an unknown kind is not gone",
		lines{"a alien", "b alien ghost"}, lines{"a alien", "b alien ghost"}, nil},
	{"a cycle stays until one of it is deleted",
		lines{"a b", "b a"}, lines{"a b", "b a"},
		[]step{{"a", background, nil}}},
	{"foreground finishes a cycle of blockers",
		lines{"a c!", "b a!", "c b!"}, lines{"a c!", "b a!", "c b!"},
		[]step{{"a", foreground, nil}}},
}

func TestCascadesFollowKubernetesRules(t *testing.T) {
	c := startCollector(t, cluster.Admin(), worldResources)
	play(t, cascades, c.settleOn)
}

// A stage is what each of some worlds should have come to.
type stage []expectation

type expectation struct {
	*world
	want lines
}

func (s stage) expect() {
	for _, e := range s {
		e.t.Helper()
		e.expect(e.want...)
	}
}

func (c collector) settleOn(s stage) {
	c.t.Helper()
	c.settle()
	s.expect()
}

// play runs scripts side by side, and calls check after the start and after each step.
func play(t *testing.T, scripts []script, check func(stage)) {
	t.Helper()
	var start stage
	for _, s := range scripts {
		w := newWorld(t)
		w.story = []string{s.name}
		w.create(s.given...)
		start = append(start, expectation{w, s.want})
	}
	for n, now := 0, start; len(now) > 0; n++ {
		check(now)
		now = nil
		for i, s := range scripts {
			if n < len(s.steps) {
				s.steps[n].take(start[i].world)
				now = append(now, expectation{start[i].world, s.steps[n].want})
			}
		}
	}
}

// Kubernetes does this too, though b may lose a race there and be deleted in the background.
func TestForegroundDeletionAboveAnotherIsTakenForACycle(t *testing.T) {
	w := newWorld(t, "a", "b a!", "c b!", "d c! +hold")
	w.delete("c", foreground)
	w.delete("a", foreground)
	startCollector(t, cluster.Admin(), worldResources).settle()
	w.expect("b a +foreground ...", "c b! +foreground ...", "d c! +hold ...")
}

// Kubernetes leaves these for ever.
func TestCycleThatIsAllInForegroundDeletionEnds(t *testing.T) {
	w := newWorld(t, "a b!", "b a!", "c c!", "d e!", "e d!", "f e! +hold")
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		w.delete(name, foreground)
	}
	c := startCollector(t, cluster.Admin(), worldResources)
	c.settle()
	if state := w.state(); len(state) < 2 || state[len(state)-1] != "f e! +hold ..." {
		t.Fatalf("left %q, want e to wait for f", state)
	}
	w.lift("f")
	c.settle()
	w.expect()
}

func TestOrphanedDependentOutlivesItsOtherOwners(t *testing.T) {
	w := newWorld(t, "a", "b", "c a b")
	w.delete("a", background)
	w.delete("b", orphan)
	startCollector(t, cluster.Admin(), worldResources).settle()
	w.expect("c")
}

func TestOwnerInAnotherNamespaceGetsKubernetesEvent(t *testing.T) {
	w := newWorld(t, "a", "far a")
	startCollector(t, cluster.Admin(), worldResources).settle()
	w.awaitEvent("far", "OwnerRefInvalidNamespace")
}

func (w *world) awaitEvent(name, reason string) (event corev1.Event) {
	w.t.Helper()
	must(w.t, poll(w.t, func() bool {
		events, err := admin.CoreV1().Events("").List(w.t.Context(), metav1.ListOptions{
			FieldSelector: "involvedObject.name=" + w.nameOf(name) + ",reason=" + reason,
		})
		must(w.t, err)
		for _, event = range events.Items {
			return true
		}
		return false
	}))
	return event
}
