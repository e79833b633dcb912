package catalog

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// A discoverable is the discovery of one resource. It lags and fails on cue, which
// a real server cannot be made to.
type discoverable struct {
	schema.GroupVersionResource
	listed, failing atomic.Bool
	readings        atomic.Int64
}

func (d *discoverable) RoundTrip(req *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	var body any
	switch gv := d.GroupVersion().String(); req.URL.Path {
	case "/api":
		d.readings.Add(1)
		body = metav1.APIVersions{}
	case "/apis":
		var groups metav1.APIGroupList
		if d.listed.Load() {
			groups.Groups = []metav1.APIGroup{{Name: d.Group, Versions: []metav1.GroupVersionForDiscovery{{GroupVersion: gv, Version: d.Version}}}}
		}
		body = groups
	default:
		if d.failing.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		body = metav1.APIResourceList{GroupVersion: gv, APIResources: []metav1.APIResource{{Name: d.Resource, Kind: "Thing"}}}
	}
	if err := json.NewEncoder(w).Encode(body); err != nil {
		return nil, err
	}
	return w.Result(), nil
}

func (d *discoverable) service() *unstructured.Unstructured {
	service := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"service": map[string]any{"name": "metrics"}}}}
	service.SetName(serviceName(d.GroupVersion()))
	return service
}

// catalog returns one that reads only discovery, and is told of APIServices by the test.
func (d *discoverable) catalog(t *testing.T) *Catalog {
	c, err := New(&rest.Config{Host: "127.0.0.1", Transport: d})
	check(t, err)
	var run sync.WaitGroup
	t.Cleanup(run.Wait)
	run.Go(func() { c.keepDiscovering(klog.NewContext(t.Context(), logr.Discard())) })
	<-c.Started()
	return c
}

func TestDiscoveryThatLagsBehindAnAPIServiceIsReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &discoverable{GroupVersionResource: resourceIn("metrics", "things")}
		c := d.catalog(t)
		lagBehind := func(listed bool) *Resource {
			time.Sleep(time.Second)
			d.listed.Store(listed)
			time.Sleep(3 * time.Second)
			return c.Lookup(d.GroupVersionResource)
		}

		service := d.service()
		c.setService(service)
		if got := lagBehind(true); got == nil || got.Origin != Aggregated {
			t.Errorf("after the APIService was created, got %#v", got)
		}
		c.deleteService(cache.MetaObjectToName(service))
		if got := lagBehind(false); got != nil {
			t.Errorf("after the APIService was deleted, got %#v", got)
		}

		before := d.readings.Load()
		time.Sleep(10 * discoveryInterval)
		if got := d.readings.Load() - before; got > 10 {
			t.Errorf("with no change, discovery was read %d times in 10 intervals", got)
		}
	})
}

func TestAPIServiceThatDiscoveryLeavesOutHasItsResourcesOrAGap(t *testing.T) {
	d := &discoverable{GroupVersionResource: resourceIn("metrics", "things")}
	c, err := New(&rest.Config{Host: "127.0.0.1", Transport: d})
	check(t, err)
	expect := func(listed bool, resources, gaps int) {
		t.Helper()
		d.listed.Store(listed)
		check(t, c.discover(t.Context()))
		if len(c.Served()) != resources || len(c.Gaps()) != gaps {
			t.Errorf("has %v and the gaps %v, want %d and %d", c.Served(), c.Gaps(), resources, gaps)
		}
	}
	// It comes and goes before the catalog has heard of its APIService.
	expect(true, 1, 0)
	expect(false, 0, 0)
	c.setService(d.service())
	expect(false, 0, 1)
	expect(true, 1, 0)
	expect(false, 1, 0)
}

func TestResourcesOutlastDiscoveryThatIsIncomplete(t *testing.T) {
	for name, test := range map[string]struct {
		schema.GroupVersionResource
		spoil func(*discoverable)
	}{
		"a built-in group is left out": {Definitions, func(d *discoverable) { d.listed.Store(false) }},
		"an aggregated group fails":    {resourceIn("metrics", "things"), func(d *discoverable) { d.failing.Store(true) }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d := &discoverable{GroupVersionResource: test.GroupVersionResource}
				d.listed.Store(true)
				c := d.catalog(t)
				want := c.Lookup(d.GroupVersionResource)

				test.spoil(d)
				time.Sleep(2 * discoveryInterval)
				if got := c.Lookup(d.GroupVersionResource); got == nil || got != want || d.readings.Load() < 2 {
					t.Errorf("after %d readings, got %#v, want %#v", d.readings.Load(), got, want)
				}
			})
		})
	}
}
