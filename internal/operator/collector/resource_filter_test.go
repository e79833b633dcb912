package collector

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/catalog"
)

func TestResourceIsIgnoredHoweverItIsWritten(t *testing.T) {
	deployments := schema.GroupResource{Group: "apps", Resource: "deployments"}
	for name, want := range map[string]bool{
		"deployments.apps": true, "deployments": true, "Deployment": true, "deployment.apps": true,
		"deployments.v1.apps": true, "*.apps": true,
		"deployments.example.com": false, "deployments.my.apps": false, "*.batch": false, "pods": false,
	} {
		filter, err := newResourceFilter(nil, []string{" " + name})
		if err != nil {
			t.Fatal(err)
		}
		if ignored := !filter.has(deployments, "Deployment"); ignored != want {
			t.Errorf("%q ignores deployments: %t, want %t", name, ignored, want)
		}
	}
}

func TestCatalogGapMattersOnlyIfItMayHoldAnAllowedResource(t *testing.T) {
	definition := catalog.Gap{GroupResource: schema.ParseGroupResource("widgets.example.com"), Kind: "Widget"}
	service := catalog.Gap{GroupResource: schema.ParseGroupResource("*.example.com")}
	for _, tc := range []struct {
		only, ignored       string
		definition, service bool
	}{
		{"", "", true, true},
		{"Widget", "", true, true},
		{"Widget.example.com", "", true, true},
		{"widgets.v1.example.com", "", true, true},
		{"*.v1.example.com", "", true, true},
		{"gadgets", "", false, true},
		{"pods.v1 widgets.example.org", "", false, false},
		{"", "Widget", false, true},
		{"widgets", "*.example.com", false, false},
		{"widgets", "widgets.example.com", false, false},
	} {
		filter, err := newResourceFilter(strings.Fields(tc.only), strings.Fields(tc.ignored))
		if err != nil {
			t.Fatal(err)
		}
		if filter.hasGap(definition) != tc.definition || filter.hasGap(service) != tc.service {
			t.Errorf("got %t and %t, want %+v", filter.hasGap(definition), filter.hasGap(service), tc)
		}
	}
}
