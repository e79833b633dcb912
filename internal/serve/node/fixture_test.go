package node

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/kube/viewpath"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

const nodeName = "n1"

// A fixture is the objects of one resource in a node's view, and their upstream. It starts with
// the objects a and b.
type fixture struct {
	*fake.Server
	t         *testing.T
	client    *upstream.Client
	resources *catalog.Catalog
	resource  *catalog.Resource
	objects   view.NodeObjects
}

// A keeper starts what keeps a fixture's objects.
type keeper func(*fixture) view.NodeObjects

// inCopies is kubefan node. The fake stands for its gateway, with every object in the node's view.
func inCopies(cachedGets ...string) keeper {
	return func(x *fixture) view.NodeObjects {
		x.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
			r.URL.Path = strings.TrimPrefix(r.URL.Path, viewpath.Prefix+viewpath.Node+nodeName)
			return false
		})
		all := newCopies(x.client, &Options{Name: nodeName, CachedGets: cachedGets}, []*catalog.Resource{x.resource}, true)
		fake.Run(x.t, all.run)
		return all
	}
}

// withObjects runs a test in a bubble for Pods, which are selected by a field, and in another for
// Secrets, which are Members.
func withObjects(t *testing.T, keep keeper, test func(*testing.T, *fixture)) {
	t.Helper()
	for _, resource := range []string{"pods", "secrets"} {
		t.Run(resource, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				x := &fixture{Server: fake.New(t), t: t, resources: catalog.Fixed(fake.Discovery())}
				x.resource = x.resources.Lookup(corev1.SchemeGroupVersion.WithResource(resource))
				if resource == "secrets" {
					x.Put(fake.Pod("reader", nodeName, "a", "b", "c", "d"))
				}
				x.Put(x.object("a"), x.object("b"))
				var err error
				x.client, err = upstream.NewClient(x.Config())
				x.must(err)
				t.Cleanup(x.client.Close)
				x.objects = keep(x)
				time.Sleep(time.Millisecond)
				test(t, x)
			})
		})
	}
}

func (x *fixture) must(err error) {
	x.t.Helper()
	if err != nil {
		x.t.Fatal(err)
	}
}

// object returns an object that is in the view, if its name is a, b, c or d.
func (x *fixture) object(name string) fake.Object {
	if x.resource.Resource == "pods" {
		return fake.Pod(name, nodeName)
	}
	return fake.Secret(name)
}

func isProof(r *http.Request) bool {
	return strings.Contains(r.Header.Get("Accept"), wire.MetadataKind)
}

// isFollowing matches the watches that keep the objects current.
func isFollowing(r *http.Request) bool { return proxy.IsWatch(r) && !isProof(r) }

// now is what a consistent read asks for, a moment after all that came before it.
func now() feed.Freshness {
	time.Sleep(time.Millisecond)
	return feed.Freshness{Match: feed.Current, Arrived: time.Now()}
}

// open returns the source of one read. key is as in view.Read.
func (x *fixture) open(verb, key string) (feed.Source, error) {
	return x.objects.Source(x.t.Context(), nodeName, view.Read{
		Resource: x.resource, Encoding: wire.JSON, Info: &request.RequestInfo{Verb: verb}, Caller: &access.Caller{}, Key: key,
	})
}

// tryFresh returns the source of one read, once that is fresh.
func (x *fixture) tryFresh(verb, key string, want feed.Freshness) (feed.Source, error) {
	source, err := x.open(verb, key)
	if err != nil {
		return nil, err
	}
	return source, source.WaitFresh(x.t.Context(), want)
}

func (x *fixture) expectList(want feed.Freshness, names ...string) (feed.Source, feed.Snapshot) {
	x.t.Helper()
	source, err := x.tryFresh("list", "", want)
	x.must(err)
	snapshot, err := source.Snapshot(selector.Everything, want)
	x.must(err)
	var got []string
	for _, o := range snapshot.List("", 0) {
		got = append(got, o.Name)
	}
	if !slices.Equal(got, names) {
		x.t.Errorf("the list has %q, want %q", got, names)
	}
	return source, snapshot
}
