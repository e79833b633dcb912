package e2e

import (
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"

	"github.com/kubefan/kubefan/internal/serve/gateway"
)

// A servedResource is one version of a resource, as discovery lists it.
type servedResource struct {
	metav1.APIResource
	groupVersion string
}

func (r servedResource) path(namespace string) string {
	root := "/apis"
	if r.groupVersion == "v1" {
		root = "/api"
	}
	if r.Namespaced && namespace != "" {
		return path.Join(root, r.groupVersion, "namespaces", namespace, r.Name)
	}
	return path.Join(root, r.groupVersion, r.Name)
}

// sourceOf says who answers a read of a cluster-wide collection at any version.
func sourceOf(path string, f form) source {
	// Converting these adds annotations that a metadata-only answer leaves out.
	annotated := path == "/apis/apps/v1/daemonsets" || path == "/apis/autoscaling/v1/horizontalpodautoscalers"
	if strings.HasSuffix(path, "/events") || annotated && f.metadataVersion != "" {
		return fromUpstream
	}
	return fromMirror
}

func watchableResources(t *testing.T) []servedResource {
	t.Helper()
	client, err := discovery.NewDiscoveryClientForConfig(cluster.Admin())
	must(t, err)
	_, lists, err := client.ServerGroupsAndResources()
	must(t, err)
	var resources []servedResource
	for _, list := range lists {
		if strings.Contains(list.GroupVersion, customDomain) && !strings.HasPrefix(list.GroupVersion, fixtures) {
			continue // another test's
		}
		for _, resource := range list.APIResources {
			if slices.Contains(resource.Verbs, "watch") {
				resources = append(resources, servedResource{resource, list.GroupVersion})
			}
		}
	}
	return resources
}

func TestEveryResourceIsServed(t *testing.T) {
	// A gateway of its own, so that the later tests do not carry these mirrors.
	p := startGateway(t, gateway.Options{}).pair(t, cluster.Admin())
	for _, resource := range watchableResources(t) {
		t.Run(resource.groupVersion+"/"+resource.Name, func(t *testing.T) {
			t.Parallel()
			all := resource.path("")
			keys := p.direct.do(t, listOf(all).in(metadataProtobuf)).expectStatus(t, http.StatusOK).body.keys()
			if len(keys) == 0 {
				t.Fatal("there is no object to compare: add one to testdata/builtin.yaml")
			}
			namespace, name := path.Split(keys[0])
			for _, f := range currentForms {
				from := sourceOf(all, f)
				p.sameAtItsVersion(t, listOf(all, anyVersion).in(f), from)
				p.same(t, getOf(resource.path(namespace)+"/"+name, anyVersion).in(f), from).expectStatus(t, http.StatusOK)
				p.watch(t, streamingListOf(resource.path(namespace), anyVersion, "fieldSelector=metadata.name="+name).in(f), from).sameState(t)
			}
		})
	}
}

// eachForm runs a subtest for every form of a built-in and of a custom resource.
// Both hold objects named a, b, c and d.
func eachForm(t *testing.T, forms []form, test func(t *testing.T, path string, f form)) {
	for _, collection := range []string{fixtureConfigMaps, fixtureWidgets} {
		for _, f := range forms {
			t.Run(path.Base(collection)+"/"+f.name, func(t *testing.T) {
				t.Parallel()
				test(t, collection, f)
			})
		}
	}
}

// acrossNamespaces turns the path of a fixture collection into the cluster-wide one.
func acrossNamespaces(path string) string {
	return strings.Replace(path, "/namespaces/"+fixtures, "", 1)
}

func TestEveryFormIsServed(t *testing.T) {
	p := asAdmin(t)
	eachForm(t, allForms, func(t *testing.T, path string, f form) {
		p.same(t, listOf(path, anyVersion).in(f), fromMirror).body.expectNames(t, "a", "b", "c", "d")
		p.same(t, listOf(path, anyVersion, "labelSelector=absent").in(f), fromMirror).body.expectNames(t)
		for _, name := range []string{"a", "b", "c", "d"} {
			p.same(t, getOf(path+"/"+name, anyVersion).in(f), fromMirror).expectStatus(t, http.StatusOK)
		}
		p.same(t, getOf(path+"/absent", anyVersion).in(f), fromMirror).expectStatus(t, http.StatusNotFound)
		p.watch(t, streamingListOf(path, anyVersion).in(f), fromMirror).
			expect(t, "ADDED a", "ADDED b", "ADDED c", "ADDED d", endOfState)
	})
}

func TestListsAndInitialEventsAreInKeyOrder(t *testing.T) {
	p := asAdmin(t)
	eachForm(t, mirroredForms, func(t *testing.T, path string, f form) {
		const selector = "labelSelector=tier in (web,db)"
		got := p.same(t, listOf(acrossNamespaces(path), anyVersion, selector).in(f), fromMirror).body.keys()
		if want := []string{"fixtures-b/a", "fixtures/a", "fixtures/b"}; !slices.Equal(got, want) {
			t.Errorf("listed %q, want %q", got, want)
		}
		p.watch(t, streamingListOf(acrossNamespaces(path), anyVersion, selector).in(f), fromMirror).sameState(t)
	})
}

func TestAcceptHeaderIsNegotiatedAlike(t *testing.T) {
	const metadata = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	const metadataList = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	p := asAdmin(t)
	for accept, from := range map[string]source{
		"":                                       fromMirror,
		"*/*":                                    fromMirror,
		"application/*":                          fromEither,
		"text/html, application/json;q=0.5":      fromMirror,
		jsonType + ";q=0.1, " + protobufType:     fromMirror,
		"application/cbor, application/json":     fromEither,
		protobufType:                             fromEither,
		jsonType + ";stream=watch":               fromEither,
		jsonType + ";pretty=1":                   fromEither,
		jsonType + metadata:                      fromEither,
		jsonType + metadataList:                  fromEither,
		protobufType + metadata + "," + jsonType: fromEither,
		jsonType + ";as=Unknown;g=x;v=v1, */*":   fromEither,
		"application/yaml":                       fromUpstream,
		"application/yaml" + metadata:            fromUpstream,
		"application/cbor":                       fromUpstream,
		"text/html":                              fromUpstream,
	} {
		t.Run(accept, func(t *testing.T) {
			t.Parallel()
			for _, path := range []string{fixtureConfigMaps, fixtureWidgets} {
				if list := listOf(path, anyVersion).withHeader("Accept", accept); accept == "application/yaml" {
					// The list's resourceVersion cannot be set aside in YAML.
					p.eventuallySame(t, list, from, http.StatusOK)
				} else {
					p.same(t, list, from)
				}
				p.same(t, getOf(path+"/b", anyVersion).withHeader("Accept", accept), from)
				p.watch(t, watchOf(path, anyVersion).withHeader("Accept", accept), from).close()
			}
		})
	}
}

func TestJSONIsPrettyPrintedForPeople(t *testing.T) {
	p := asAdmin(t)
	eachForm(t, []form{wholeJSON, metadataJSON}, func(t *testing.T, path string, f form) {
		for _, r := range []request{
			listOf(path, anyVersion),
			listOf(path, anyVersion, "labelSelector=absent"),
			getOf(path+"/b", anyVersion),
			getOf(path+"/absent", anyVersion),
		} {
			curl := r.in(f).withHeader("User-Agent", "curl/8.0")
			p.same(t, curl, fromMirror)
			p.same(t, curl.with("pretty=false"), fromMirror)
			p.same(t, r.in(f).with("pretty=true"), fromMirror)
		}
		p.watch(t, streamingListOf(path, anyVersion, "pretty=true").in(f), fromMirror).sameState(t)
	})
}

func TestDeprecatedVersionsCarryTheirWarning(t *testing.T) {
	p := asAdmin(t)
	for path, name := range map[string]string{
		corePath(fixtures, "endpoints"):                         "a",
		strings.Replace(fixtureWidgets, "/v1/", "/v1beta1/", 1): "a",
		"/apis/fixtures.example.com/v1beta1/planets":            "mars",
	} {
		for _, f := range mirroredForms {
			for _, got := range []answer{
				p.same(t, listOf(path, anyVersion).in(f), fromMirror),
				p.same(t, getOf(path+"/"+name, anyVersion).in(f), fromMirror),
				p.same(t, getOf(path+"/absent", anyVersion).in(f), fromMirror),
				p.same(t, listOf(path).in(f), fromEither),
				p.watch(t, watchOf(path, anyVersion).in(f), fromMirror).gateway.answer,
				p.watch(t, watchOf(path).in(f), fromMirror).gateway.answer,
			} {
				if warnings := got.header.Values("Warning"); len(warnings) != 1 {
					t.Errorf("%s as %s: the warnings are %q, want one", path, f.name, warnings)
				}
			}
		}
	}
}
