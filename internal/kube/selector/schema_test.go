package selector

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

func accepts(s *Schema, label string) bool {
	_, err := New(s, "", nil, fields.OneTermEqualSelector(label, "x"))
	return err == nil
}

func TestBuiltInResourcesAcceptTheLabelsThatKubeAPIServerDoes(t *testing.T) {
	for resource, labels := range map[string]string{
		"configmaps":        "metadata.namespace",
		"persistentvolumes": "metadata.namespace",
		"pods.example.com":  "metadata.namespace",
		"pods": "metadata.namespace spec.host spec.hostNetwork spec.nodeName spec.restartPolicy spec.schedulerName " +
			"spec.serviceAccountName status.nominatedNodeName status.phase status.podIP status.podIPs",
		"nodes":                  "spec.unschedulable",
		"namespaces":             "status.phase",
		"secrets":                "metadata.namespace type",
		"services":               "metadata.namespace spec.clusterIP spec.type",
		"replicationcontrollers": "metadata.namespace status.replicas",
		"jobs.batch":             "metadata.namespace status.successful",

		"certificatesigningrequests.certificates.k8s.io": "spec.signerName",
		"clustertrustbundles.certificates.k8s.io":        "spec.signerName",
		"podcertificaterequests.certificates.k8s.io":     "spec.nodeName spec.podName spec.signerName",
		"resourceslices.resource.k8s.io":                 "spec.driver spec.nodeName spec.pool.name",
	} {
		s := BuiltIn(schema.ParseGroupResource(resource))
		if got, want := slices.Sorted(maps.Keys(s.slots)), strings.Fields("metadata.name "+labels); !slices.Equal(got, want) {
			t.Errorf("%s accepts %q, want %q", resource, got, want)
		}
	}
}

// The tests of package wire check the paths of each kind in client-go's scheme.
func TestEveryResourceInTheTableHasAKind(t *testing.T) {
	unknown := maps.Clone(builtIn)
	for kind := range scheme.Scheme.AllKnownTypes() {
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		delete(unknown, resource.GroupResource().String())
	}
	for resource := range unknown {
		t.Errorf("no kind is served as %s", resource)
	}
}

func TestCustomResourcesAcceptTheirSelectableFields(t *testing.T) {
	for _, namespaced := range []bool{true, false} {
		s := Custom(namespaced, []string{".spec.color", ".spec.by-zone.example_com/größe"})
		for label, want := range map[string]bool{
			"metadata.name":                  true,
			"metadata.namespace":             namespaced,
			"spec.color":                     true,
			"spec.by-zone.example_com/größe": true,
			".spec.color":                    false,
			"spec.size":                      false,
			"":                               false,
		} {
			if got := accepts(s, label); got != want {
				t.Errorf("namespaced=%t: accepts(%q) = %t", namespaced, label, got)
			}
		}
	}
}

func TestPathsThatMeanMoreInJSONPathAreLeftToTheUpstream(t *testing.T) {
	for _, label := range []string{"spec.*", "spec.$ref", "spec.@type", "spec.a b", "spec.a,b", `spec.a\b`, "spec.{a}", "spec.."} {
		s := Custom(true, []string{"." + label, ".spec.color"})
		if accepts(s, label) || !accepts(s, "spec.color") {
			t.Errorf("with the path .%s, the schema accepts %q", label, slices.Sorted(maps.Keys(s.slots)))
		}
	}
}
