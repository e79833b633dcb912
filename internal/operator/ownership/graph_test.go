package ownership

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/testkit/property"
)

func TestSetAffectsOnlyTheObjectsThatMayNeedAWrite(t *testing.T) {
	for name, tc := range map[string]struct {
		graph, set, affected string
		newState             bool
	}{
		"a new object with no owner":            {"", "a", "", true},
		"a new dependent":                       {"a", "b a", "b", true},
		"a new terminating object":              {"", "a terminating", "a", true},
		"an owner seen after its dependents":    {"b a, c a, d b", "a", "b c", true},
		"a version with the same ownership":     {"a foreground, b a, c b", "b a", "", false},
		"a finalizer that changes no state":     {"a, b a", "a +other", "a", false},
		"the start of a foreground deletion":    {"a, b a, c b", "a foreground", "a b", true},
		"foreground changed to orphan":          {"a foreground, b a", "a orphaning", "a b", true},
		"detached from a present owner":         {"a, b a", "b", "b", false},
		"detached from an orphaning owner":      {"a orphaning, b a", "b", "a b", false},
		"no longer blocking a foreground owner": {"a foreground, b a!", "b a", "a b", false},
	} {
		t.Run(name, func(t *testing.T) {
			affected, newState := graphOf(tc.graph).Set(object(tc.set))
			if names(affected) != tc.affected || newState != tc.newState {
				t.Errorf("affected %q with newState=%t, want %q and %t", names(affected), newState, tc.affected, tc.newState)
			}
		})
	}
}

func TestRemoveAffectsDependentsAndTheOwnersThatMayBeWaiting(t *testing.T) {
	g := graphOf("present, o orphaning, f foreground, a present o f, child a, grandchild child")
	if got, want := names(g.Remove(keyOf("a"))), "child f o"; got != want {
		t.Errorf("affected %q, want %q", got, want)
	}
	if got := g.Remove(keyOf("a")); got != nil {
		t.Errorf("removing it again affected %q", names(got))
	}
}

func TestUntrackedResourceLosesItsObjectsAndGetsNoMore(t *testing.T) {
	g := graphOf("a foreground, widget a!, b widget")
	if got, want := names(g.Untrack(widgets)), "a b"; got != want {
		t.Errorf("affected %q, want %q", got, want)
	}

	// The definition has changed, and the old informer delivers one more event.
	g.Track(new(*widgets))
	affected, _ := g.Set(object("widget a!"))
	if affected != nil || g.Len() != 2 || g.HasDependents("a") {
		t.Errorf("a late event affected %q, and left %v", names(affected), g.Objects())
	}
}

func TestStuckDependentAffectsItsWaitingOwnerOnceAndItselfWhenRemoved(t *testing.T) {
	g, b := graphOf("a foreground, b a"), keyOf("b")
	got := []string{names(g.SetStuck(b, true)), names(g.SetStuck(b, true)), names(g.Remove(b))}
	if want := []string{"a", "", "a b"}; !slices.Equal(got, want) {
		t.Errorf("affected %q, want %q", got, want)
	}
}

func TestWriteThatWasUndoneUnseenAffectsItsObjectOnce(t *testing.T) {
	g, key := graphOf(""), keyOf("a")
	set := func(version string) []Key {
		affected, _ := g.Set(&Object{Key: key, ResourceVersion: version})
		return affected
	}
	expect := func(when string, got []Key, want ...Key) {
		t.Helper()
		if !slices.Equal(got, want) {
			t.Errorf("%s affected %v, want %v", when, got, want)
		}
	}
	set("1")
	expect("a write", g.MarkOutdated(g.Get(key)))
	expect("the relist after it", set("3"), key)

	written := g.Get(key)
	expect("a further version", set("5"))
	expect("a write that returns after the relist", g.MarkOutdated(written), key)
}

func TestReferenceNamesAnOwnerOnlyIfItIsValid(t *testing.T) {
	g := graphOf("a, elsewhere @other, node")
	for name, tc := range map[string]struct {
		dependent    string
		change       func(*Object)
		found, valid bool
	}{
		"in the same namespace":           {dependent: "d a", found: true, valid: true},
		"a cluster-scoped owner":          {dependent: "d node", found: true, valid: true},
		"both cluster-scoped":             {dependent: "node2 node", found: true, valid: true},
		"another version of the kind":     {"d a", func(o *Object) { o.Owners[0].APIVersion = "v2" }, true, true},
		"in another namespace":            {dependent: "d elsewhere", found: true},
		"a namespaced owner of a Node":    {dependent: "node2 a", found: true},
		"the wrong name":                  {"d a", func(o *Object) { o.Owners[0].Name = "b" }, true, false},
		"the wrong UID":                   {"d a", func(o *Object) { o.Owners[0].UID = "b" }, false, false},
		"the wrong kind":                  {"d a", func(o *Object) { o.Owners[0].Kind = "Node" }, false, false},
		"a kind that is not even tracked": {"d a", func(o *Object) { o.Owners[0].APIVersion = "example.org/v1" }, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			o := object(tc.dependent)
			if tc.change != nil {
				tc.change(o)
			}
			if found, valid := g.Find(o.Owners[0]) != nil, g.Owner(o, o.Owners[0]) != nil; found != tc.found || valid != tc.valid {
				t.Errorf("found=%t and valid=%t, want %t and %t", found, valid, tc.found, tc.valid)
			}
		})
	}
}

func TestObjectsAreOrderedByNamespaceKindAndName(t *testing.T) {
	var got []string
	for _, o := range graphOf("widget, c, a @shop, b, node").Objects() {
		got = append(got, o.Name)
	}
	if want := []string{"node", "b", "c", "widget", "a"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestGraphAgreesWithAPlainMapAndKeepsNothingOfRemovedObjects(t *testing.T) {
	all := []string{"a", "b", "c", "widget", "node"}
	name := rapid.SampledFrom(all)
	property.Check(t, func(t *rapid.T) {
		g, model := graphOf(""), map[Key]*Object{}
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				o := object(name.Draw(t, "name") + rapid.SampledFrom([]string{"", " orphaning", " foreground"}).Draw(t, "state"))
				for _, owner := range rapid.SliceOfN(name, 0, 3).Draw(t, "owners") { // may repeat
					o.Owners = append(o.Owners, reference(owner))
				}
				g.Set(o)
				model[o.Key] = o
			},
			"remove": func(t *rapid.T) {
				key := keyOf(name.Draw(t, "name"))
				g.Remove(key)
				delete(model, key)
			},
			"track widgets anew": func(*rapid.T) {
				g.Untrack(widgets)
				g.Track(widgets)
				delete(model, keyOf("widget"))
			},
			"set stuck": func(t *rapid.T) { g.SetStuck(keyOf(name.Draw(t, "name")), rapid.Bool().Draw(t, "stuck")) },
			"mark outdated": func(t *rapid.T) {
				if o := model[keyOf(name.Draw(t, "name"))]; o != nil {
					g.MarkOutdated(o)
				}
			},
			"": func(t *rapid.T) {
				if g.Len() != len(model) {
					t.Fatalf("the graph has %d objects, want %d", g.Len(), len(model))
				}
				referenced := map[string]bool{}
				for _, o := range model {
					for _, ref := range o.Owners {
						referenced[ref.Name] = true
					}
				}
				for _, name := range all {
					key := keyOf(name)
					if g.Get(key) != model[key] || g.HasDependents(key.UID) != referenced[name] {
						t.Fatalf("%s is %v with dependents=%t, want %v and %t", name, g.Get(key), g.HasDependents(key.UID), model[key], referenced[name])
					}
				}
			},
		})

		for key := range model {
			g.Remove(key)
		}
		if len(g.dependents)+len(g.finalizing)+len(g.stuck)+len(g.outdated) > 0 {
			t.Fatalf("an empty graph still has %v, %v, %v and %v", g.dependents, g.finalizing, g.stuck, g.outdated)
		}
	})
}
