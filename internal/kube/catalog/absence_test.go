package catalog

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A real server gives a definition its conditions too soon for this to be seen there.
func TestDefinitionWithNoConditionsIsNotEstablished(t *testing.T) {
	crd := &unstructured.Unstructured{Object: map[string]any{"status": map[string]any{"conditions": nil}}}
	crd.SetName("widgets.example.com")
	if got := definitionAbsence(crd, nil); got == nil || got.Cause != NotEstablished || got.Name != crd.GetName() {
		t.Errorf("got %+v, want it not established", got)
	}
}

func TestDefinitionThatServesNoVersionIsAGapOfItsKindAndScope(t *testing.T) {
	var crd unstructured.Unstructured
	check(t, crd.UnmarshalJSON([]byte(`{"kind": "CustomResourceDefinition", "metadata": {"name": "widgets.example.com"},
		"spec": {"group": "example.com", "scope": "Cluster", "versions": [{"name": "v1", "served": false}]},
		"status": {"acceptedNames": {"plural": "widgets", "kind": "Widget"}, "conditions": [{"type": "Established", "status": "True"}]}}`)))
	c := Fixed(nil)
	check(t, c.setDefinition(&crd))
	if gaps := c.Gaps(); len(gaps) != 1 || gaps[0].String() != crd.GetName() || gaps[0].Kind != "Widget" || !gaps[0].ClusterScoped {
		t.Errorf("has the gaps %#v", gaps)
	}
}
