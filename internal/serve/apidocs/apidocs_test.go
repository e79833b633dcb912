package apidocs

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/util/proto"
	"k8s.io/kube-openapi/pkg/util/proto/validation"
)

// A Tree embeds a type that has documentation, and contains itself.
type Tree struct {
	metav1.TypeMeta `json:",inline"`
	Branches        []Tree `json:"branches"`
	Hidden          string `json:"-"`
}

var trees = Resource{APIResource: metav1.APIResource{Name: "trees", Kind: "Tree", Verbs: []string{"get"}}, Object: reflect.TypeFor[Tree]()}

// smallDocs are those of a stand-alone API with a core group and a named one.
var smallDocs = sync.OnceValue(func() *Docs {
	return New(API{
		Title: "small",
		Groups: []Group{
			{GroupVersion: corev1.SchemeGroupVersion, Resources: []Resource{
				{
					APIResource: metav1.APIResource{Name: "pods", Kind: "Pod", Namespaced: true, Verbs: []string{"watch", "list", "get"}},
					Object:      reflect.TypeFor[corev1.Pod](),
					List:        reflect.TypeFor[corev1.PodList](),
				},
				{APIResource: metav1.APIResource{Name: "pods/log", Kind: "Pod", Namespaced: true, Verbs: []string{"get"}}},
			}},
			{GroupVersion: schema.GroupVersion{Group: "example.com", Version: "v1"}, Resources: []Resource{trees}},
		},
		Types:      map[reflect.Type]Type{reflect.TypeFor[Tree](): {Description: "A tree.", Fields: map[string]string{"branches": "Its branches."}}},
		OtherPaths: []string{"/version"},
	})
})

func handlerOf(docs *Docs) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if handler := docs.Handler(r.URL.Path); handler != nil {
			handler.ServeHTTP(w, r)
		} else {
			http.NotFound(w, r)
		}
	}
}

func smallClient(t *testing.T) *discovery.DiscoveryClient {
	server := httptest.NewServer(handlerOf(smallDocs()))
	t.Cleanup(server.Close)
	return discovery.NewDiscoveryClientForConfigOrDie(&rest.Config{Host: server.URL})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestClientGoDiscoversExactlyTheAPI(t *testing.T) {
	want := map[string][]string{
		"v1 pods":              {"get", "list", "watch"},
		"v1 pods/log":          {"get"},
		"example.com/v1 trees": {"get"},
	}
	for _, legacy := range []bool{false, true} {
		client := smallClient(t)
		client.UseLegacyDiscovery = legacy
		_, lists, err := client.ServerGroupsAndResources()
		must(t, err)

		got := map[string][]string{}
		for _, list := range lists {
			for _, r := range list.APIResources {
				got[list.GroupVersion+" "+r.Name] = r.Verbs
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("with legacy discovery %t (-want +got):\n%s", legacy, diff)
		}
	}
}

func TestRootListsEveryPath(t *testing.T) {
	body, err := smallClient(t).RESTClient().Get().AbsPath("/").DoRaw(t.Context())
	must(t, err)
	var got metav1.RootPaths
	must(t, json.Unmarshal(body, &got))

	want := []string{"/api", "/api/v1", "/apis", "/apis/example.com", "/apis/example.com/v1", "/openapi/v2", "/openapi/v3", "/version"}
	if !slices.Equal(got.Paths, want) {
		t.Errorf("the root lists %q, want %q", got.Paths, want)
	}
}

func TestOpenAPIV2ValidatesObjectsAsKubectlDoes(t *testing.T) {
	document, err := smallClient(t).OpenAPISchema()
	must(t, err)
	models, err := proto.NewOpenAPIData(document) // fails on a reference to nothing
	must(t, err)

	for pod, problems := range map[string]int{
		`{"kind":"Pod","metadata":{"labels":{"a":"b"},"creationTimestamp":"2020-01-01T00:00:00Z","managedFields":[{"fieldsV1":{"f:spec":{}}}]},
		  "spec":{"volumes":[{"name":"a","emptyDir":{}}],"containers":[{"resources":{"limits":{"cpu":"1"}},"ports":[{"containerPort":80}]}]}}`: 0,
		`{"spec":{"contaners":[]}}`:      1,
		`{"spec":{"hostNetwork":"yes"}}`: 1,
	} {
		var object any
		must(t, json.Unmarshal([]byte(pod), &object))
		if got := validation.ValidateModel(object, models.LookupModel("io.k8s.api.core.v1.Pod"), "Pod"); len(got) != problems {
			t.Errorf("%s has the problems %v, want %d", pod, got, problems)
		}
	}
}

func TestOpenAPIV3HasADocumentForEachGroup(t *testing.T) {
	groups, err := smallClient(t).OpenAPIV3().Paths()
	must(t, err)
	if got, want := slices.Sorted(maps.Keys(groups)), []string{"api/v1", "apis/example.com/v1"}; !slices.Equal(got, want) {
		t.Fatalf("the index lists %q, want %q", got, want)
	}

	tree := "components.schemas." + gjson.Escape(definitionName(reflect.TypeFor[Tree]()))
	pod := "components.schemas." + gjson.Escape("io.k8s.api.core.v1.Pod")
	for group, queries := range map[string]map[string]string{
		"api/v1": {
			"paths.@keys":                                        `["/api/v1/namespaces/{namespace}/pods","/api/v1/namespaces/{namespace}/pods/{name}","/api/v1/namespaces/{namespace}/pods/{name}/log","/api/v1/pods"]`,
			"paths./api/v1/pods.get.operationId":                 "listCoreV1PodForAllNamespaces",
			"paths./api/v1/pods.get." + kindExtension + ".kind":  "Pod",
			`paths./api/v1/pods.get.parameters.#(name=watch).in`: "query",
			pod + "." + kindExtension + ".0.kind":                "Pod",
			pod + ".properties.spec.description":                 corev1.Pod{}.SwaggerDoc()["spec"],
		},
		"apis/example.com/v1": {
			"paths.@keys":                             `["/apis/example.com/v1/trees/{name}"]`,
			tree + ".description":                     "A tree.",
			tree + ".properties.@keys":                `["apiVersion","branches","kind"]`,
			tree + ".properties.branches.description": "Its branches.",
		},
	} {
		document, err := groups[group].Schema("application/json")
		must(t, err)
		for query, want := range queries {
			if got := gjson.GetBytes(document, query).String(); got != want {
				t.Errorf("%s: %s is %q, want %q", group, query, got, want)
			}
		}
	}
}

func TestEveryFieldOfTheBulkAPIIsDescribed(t *testing.T) {
	definitions := swagger(Bulk(), Bulk().Groups...).Definitions
	for goType, about := range Bulk().Types {
		properties := definitions[definitionName(goType)].Properties
		for name, property := range properties {
			if property.Description == "" {
				t.Errorf("%s has no description of %s", goType, name)
			}
		}
		for _, name := range slices.AppendSeq(slices.Clone(about.Required), maps.Keys(about.Fields)) {
			if _, ok := properties[name]; !ok {
				t.Errorf("%s has no field %s", goType, name)
			}
		}
	}
}

func TestDocsOwnTheirGroupsAndNoOthers(t *testing.T) {
	docs := New(Bulk())
	for path, want := range map[string]bool{
		"/apis/bulk.k8s.io":                     true,
		"/apis/bulk.k8s.io/v9/things":           true,
		"/openapi/v3/apis/bulk.k8s.io/v1alpha1": true,
		"/apis/bulk.k8s.io.example.com":         false,
		"/apis":                                 false,
		"/api/v1":                               false,
		"/openapi/v3":                           false,
	} {
		if got := docs.Owns(path); got != want {
			t.Errorf("Owns(%q) is %t, want %t", path, got, want)
		}
	}
}
