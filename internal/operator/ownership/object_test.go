package ownership

import (
	"reflect"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestObjectHasTheMetadataThatTheRulesNeed(t *testing.T) {
	got := NewObject(configMaps, &metav1.ObjectMeta{
		Namespace: "shop", Name: "a", UID: "a", ResourceVersion: "7", DeletionTimestamp: &metav1.Time{},
		OwnerReferences: []metav1.OwnerReference{reference("b!")}, Finalizers: []string{"other"},
	})
	want := object("a @shop b! terminating +other")
	want.ResourceVersion = "7"
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", *got, *want)
	}
}

func TestFinalizerSetsTheStateOnlyOfATerminatingObject(t *testing.T) {
	for description, want := range map[string]State{
		"a":                      Present,
		"a +orphan":              Present,
		"a +foregroundDeletion":  Present,
		"a terminating +other":   Present,
		"a orphaning":            Orphaning,
		"a +other foreground":    DeletingDependents,
		"a foreground orphaning": Orphaning, // the one that deletes nothing wins
	} {
		if got := object(description).State(); got != want {
			t.Errorf("%q has the state %d, want %d", description, got, want)
		}
	}
}

func TestOwnershipIsTheSameUnlessSomethingThatTheRulesUseHasChanged(t *testing.T) {
	o, later := object("a b! c +other"), object("a b! c +other")
	later.ResourceVersion = "2"
	if !o.SameOwnership(later) {
		t.Error("a new resourceVersion alone counts as a change")
	}
	for _, changed := range []string{"z b! c +other", "a b c +other", "a b! +other", "a b! c", "a b! c +other terminating"} {
		if o.SameOwnership(object(changed)) {
			t.Errorf("%q has the same ownership as %q", changed, describe(o))
		}
	}
}

func TestObjectsAndOwnersAreNamedAsKubectlNamesThem(t *testing.T) {
	for name, want := range map[string]string{"a": "configmap/a", "widget": "widget.example.com/widget"} {
		if asObject, asOwner := object(name).String(), OwnerName(reference(name)); asObject != want || asOwner != want {
			t.Errorf("got %q and %q, want %q", asObject, asOwner, want)
		}
	}
}
