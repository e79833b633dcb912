package ownership

import (
	"slices"
	"testing"
)

func TestGraphAloneIsNeverEnoughToDeleteAnObject(t *testing.T) {
	g := graphOf("present, o orphaning, f foreground, elsewhere @other, o2 @other orphaning, node")
	for name, tc := range map[string]struct {
		dependent string
		states    []State
		enough    bool
	}{
		"no owner":                        {"d", nil, true},
		"present owners":                  {"d present node", []State{Present, Present}, true},
		"an orphaning owner":              {"d o", []State{Orphaning}, true},
		"an owner that the graph lacks":   {"d present missing", []State{Present, Unknown}, false},
		"an owner in foreground deletion": {"d f", []State{DeletingDependents}, false},
		"an owner in another namespace":   {"d elsewhere", []State{Unknown}, false},
		"a namespaced owner of a Node":    {"node2 present", []State{Unknown}, false},
		"orphaning goes by the UID alone": {"d o2", []State{Orphaning}, true},
		"already terminating":             {"d missing f terminating", []State{Unknown, DeletingDependents}, true},
	} {
		t.Run(name, func(t *testing.T) {
			o := object(tc.dependent)
			states, enough := g.OwnerStates(o)
			if !slices.Equal(states, tc.states) || enough != tc.enough {
				t.Fatalf("got %v and enough=%t, want %v and %t", states, enough, tc.states, tc.enough)
			}
			if action := g.DecideAsDependent(o, states, false); enough && action != nil && action.Verb == Delete {
				t.Errorf("would delete it because %s", action.Reason)
			}
		})
	}
}

// The owners in these cases are named for the state in which the collector has found them.
var stateByOwnerName = map[string]State{
	"unknown": Unknown, "unresolvable": Unresolvable, "present": Present,
	"orphans": Orphaning, "deletes": DeletingDependents, "absent": Absent,
}

// decide returns the action for the object d in a graph.
func decide(g *Graph, mayHaveUnseenDependents bool) *Action {
	o := g.Get(keyOf("d"))
	var states []State
	for _, ref := range o.Owners {
		states = append(states, stateByOwnerName[ref.Name])
	}
	return g.DecideAsDependent(o, states, mayHaveUnseenDependents)
}

func TestDependentIsDeletedOnlyWhenNoOwnerCanKeepIt(t *testing.T) {
	for dependent, want := range map[string]string{
		"d":              "nothing",
		"d present":      "nothing",
		"d unknown":      "nothing",
		"d unresolvable": "nothing",
		"d absent":       "delete background",
		"d deletes":      "delete background",
		"d orphans":      "detach, leaving []",

		"d absent deletes":          "delete background",
		"d present! absent deletes": "detach, leaving [present!]",
		"d present orphans":         "detach, leaving [present]",

		// Both references go in one write, or the one that remained would get d deleted.
		"d orphans absent":  "detach, leaving []",
		"d orphans deletes": "detach, leaving []",
		"d orphans unknown": "nothing",

		// An owner that has not been read, or cannot be, may exist.
		"d absent unknown":              "nothing",
		"d absent unresolvable":         "nothing",
		"d deletes unresolvable":        "nothing",
		"d orphans absent unresolvable": "detach, leaving [absent unresolvable]",

		// A terminating object is not deleted again, but must not hold up an orphaning owner.
		"d absent terminating":          "nothing",
		"d present deletes terminating": "nothing",
		"d orphans unknown terminating": "detach, leaving [unknown]",
	} {
		if got := describeAction(decide(graphOf(dependent), false)); got != want {
			t.Errorf("%q: got %q, want %q", dependent, got, want)
		}
	}
}

func TestDeleteIsInTheForegroundIfAnOwnerWaitsAndOtherwiseFollowsTheFinalizers(t *testing.T) {
	for _, tc := range []struct {
		graph  string
		unseen bool
		want   string
	}{
		{"d absent, child d", false, "delete background"},
		{"d absent", true, "delete background"},
		{"d absent +other", false, "delete background"},
		{"d absent +orphan", false, "delete orphan"},
		{"d absent +foregroundDeletion", false, "delete foreground"},
		{"d absent +foregroundDeletion +orphan", false, "delete orphan"},
		{"d deletes +orphan", false, "delete orphan"},
		{"d deletes, child d", false, "delete foreground"},
		{"d deletes absent +orphan, child d", false, "delete foreground"},
		{"d deletes", true, "delete foreground"},
	} {
		if got := describeAction(decide(graphOf(tc.graph), tc.unseen)); got != tc.want {
			t.Errorf("%q with unseen dependents=%t: got %q, want %q", tc.graph, tc.unseen, got, tc.want)
		}
	}
}

func TestDependentStopsBlockingBeforeItCouldCompleteACycle(t *testing.T) {
	for graph, want := range map[string]string{
		"d deletes! absent!, child d foreground": "unblock, leaving [deletes absent]",
		"d deletes, child d! foreground":         "delete foreground",
		"d deletes!, child d! orphaning":         "delete foreground",
		"d absent!, child d! foreground":         "delete background",
	} {
		if got := describeAction(decide(graphOf(graph), false)); got != want {
			t.Errorf("%q: got %q, want %q", graph, got, want)
		}
	}
}

func TestReasonNamesTheOwnersThatCausedTheAction(t *testing.T) {
	for dependent, want := range map[string]string{
		"d absent deletes":              "its owner configmap/absent is gone, and its owner configmap/deletes is in foreground deletion",
		"d present absent":              "its owner configmap/absent is gone",
		"d orphans absent unresolvable": "its owner configmap/orphans is orphaning its dependents",
	} {
		if got := decide(graphOf(dependent), false).Reason; got != want {
			t.Errorf("%q: got %q, want %q", dependent, got, want)
		}
	}
}

func TestOwnerIsReleasedOnlyWhenItHasNoDependentToWaitFor(t *testing.T) {
	for name, tc := range map[string]struct{ graph, stuck, want string }{
		"not deleted":                {graph: "a +orphan", want: "nothing"},
		"kept by another finalizer":  {graph: "a terminating +other", want: "nothing"},
		"other finalizers stay":      {graph: "a +first foreground +last", want: "release, leaving [first last]"},
		"one finalizer at a time":    {graph: "a foreground orphaning", want: "release, leaving [foregroundDeletion]"},
		"orphan, no dependent":       {graph: "a orphaning", want: "release, leaving []"},
		"orphan, a dependent":        {graph: "a orphaning, b a", want: "nothing"},
		"orphan, a terminating one":  {graph: "a orphaning, b a terminating", want: "nothing"},
		"orphan, a stuck one":        {graph: "a orphaning, b a", stuck: "b", want: "nothing"},
		"blocking and terminating":   {graph: "a foreground, b a! terminating", want: "nothing"},
		"blocking and stuck":         {graph: "a foreground, b a!", stuck: "b", want: "nothing"},
		"not blocking, not deleted":  {graph: "a foreground, b a", want: "nothing"},
		"not blocking, terminating":  {graph: "a foreground, b a terminating", want: "release, leaving []"},
		"not blocking, stuck":        {graph: "a foreground, b a", stuck: "b", want: "release, leaving []"},
		"blocking only another":      {graph: "a foreground, b a c! terminating", want: "release, leaving []"},
		"one of several is blocking": {graph: "a foreground, b a terminating, c a! terminating", want: "nothing"},
	} {
		t.Run(name, func(t *testing.T) {
			g := graphOf(tc.graph)
			g.SetStuck(keyOf(tc.stuck), true)
			if got := describeAction(g.DecideAsOwner(g.Get(keyOf("a")))); got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestOwnerWaitsAgainForADependentThatIsNoLongerStuck(t *testing.T) {
	g := graphOf("a foreground, b a")
	g.SetStuck(keyOf("b"), true)
	g.SetStuck(keyOf("b"), false)
	if got := g.DecideAsOwner(g.Get(keyOf("a"))); got != nil {
		t.Errorf("got %q, want nothing", describeAction(got))
	}
}

func TestOwnerUnblocksOnlyAReferenceThatClosesACycleOfWaitingObjects(t *testing.T) {
	for name, tc := range map[string]struct{ graph, want string }{
		"itself":                  {"a a! foreground", "unblock, leaving [a]"},
		"three, and another":      {"a b! z! foreground, b c! foreground, c a! foreground, z foreground", "unblock, leaving [b z!]"},
		"one link does not block": {"a b! foreground, b c foreground, c a! foreground", "nothing"},
		"one is not deleted":      {"a b! foreground, b c!, c a! foreground", "nothing"},
		"one is orphaning":        {"a b! foreground, b c! orphaning, c a! foreground", "nothing"},
		"a cycle further up":      {"a b! foreground, b c! foreground, c b! foreground, d a!", "nothing"},
	} {
		t.Run(name, func(t *testing.T) {
			g := graphOf(tc.graph)
			a := g.Get(keyOf("a"))
			before := describe(a)
			if got := describeAction(g.DecideAsOwner(a)); got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
			if describe(a) != before {
				t.Errorf("modified %q, which an informer may share, to %q", before, describe(a))
			}
		})
	}
}
