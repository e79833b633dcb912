package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// expectLiveAndReplayed watches while write runs, and then again from the same
// resourceVersion. Both times it requires the events that want lists for each selector.
func expectLiveAndReplayed(t *testing.T, p pair, from request, forms []form, want map[string][]string, write func()) {
	t.Helper()
	type expectation struct {
		live streamPair
		want []string
	}
	var expectations []expectation
	for selector, events := range want {
		for _, f := range forms {
			expectations = append(expectations, expectation{p.watch(t, from.with(selector).in(f), fromMirror), events})
		}
	}
	write()
	for _, e := range expectations {
		e.live.expect(t, e.want...)
		p.watch(t, e.live.request, fromMirror).expect(t, e.want...)
	}
}

func TestObjectsEnterAndLeaveALabelSelector(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	eachCollection(t, p, func(t *testing.T, c collection) {
		const setColor = `{"metadata":{"labels":{"color":%s}}}`
		expectLiveAndReplayed(t, p, watchOf(c.path, version(c.start)), allForms, map[string][]string{
			"labelSelector=": {
				"ADDED a", "MODIFIED a", "MODIFIED a", "MODIFIED a", "MODIFIED a", "MODIFIED a", "DELETED a",
				"ADDED z", "MODIFIED z", "MODIFIED z",
			},
			"labelSelector=color=red":           {"ADDED a", "MODIFIED a", "DELETED a", "ADDED a", "DELETED a", "ADDED z"},
			"labelSelector=color in (red,blue)": {"ADDED a", "MODIFIED a", "MODIFIED a", "DELETED a", "ADDED a", "DELETED a", "ADDED z"},
			"labelSelector=color!=red":          {"ADDED a", "DELETED a", "ADDED a", "MODIFIED a", "DELETED a", "ADDED z"},
			"fieldSelector=metadata.name=z":     {"ADDED z", "MODIFIED z", "MODIFIED z"},
		}, func() {
			a := create(t, c.object("a"))
			patch(t, a, setColor, `"red"`)
			touch(t, a)
			c.writeElsewhere(t)
			patch(t, a, setColor, `"blue"`)
			patch(t, a, setColor, `null`)
			patch(t, a, setColor, `"red"`)
			remove(t, a)

			z := create(t, c.object("z"))
			patch(t, z, setColor, `"red"`)
			touch(t, z)
		})
	})
}

func TestPodsEnterAndLeaveAFieldSelector(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	namespace, node := newNamespace(t), uniqueName("node")
	start := create(t, pod(namespace, "earlier", "")).ResourceVersion
	p.settle(t, "/api/v1/pods", start)
	here := "fieldSelector=metadata.namespace=" + namespace

	expectLiveAndReplayed(t, p, watchOf("/api/v1/pods", version(start)), currentForms, map[string][]string{
		"fieldSelector=spec.nodeName=" + node: {"ADDED a", "MODIFIED a", "MODIFIED a", "DELETED a", "ADDED bound"},
		here + ",spec.nodeName=":              {"ADDED a", "DELETED a", "ADDED unbound"},
		here + ",status.phase!=Running":       {"ADDED a", "MODIFIED a", "DELETED a", "ADDED bound"},
	}, func() {
		a := create(t, pod(namespace, "a", ""))
		binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: a.Name}, Target: corev1.ObjectReference{Name: node}}
		must(t, admin.SubResource("binding").Create(t.Context(), a, binding))
		running := writeOf(http.MethodPatch, corePath(namespace, "pods/a/status"), `{"status":{"phase":"Running"}}`)
		p.direct.do(t, running.withHeader("Content-Type", "application/merge-patch+json")).expectStatus(t, http.StatusOK)
		remove(t, a)
		create(t, pod(namespace, "bound", node))
		create(t, pod(namespace, "unbound", ""))
	})
}

func TestCustomResourcesEnterAndLeaveASelectableField(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	c := newWidgets(t, p)
	expectLiveAndReplayed(t, p, watchOf(c.path, version(c.start)), []form{wholeJSON, metadataJSON}, map[string][]string{
		"fieldSelector=spec.size=3": {"ADDED a", "MODIFIED a", "DELETED a", "ADDED a"},
		"fieldSelector=spec.size=":  {"ADDED a", "DELETED a", "ADDED z"},
	}, func() {
		a := create(t, c.object("a"))
		for _, spec := range []string{`{"size":3}`, `{"color":"red"}`, `{"size":4}`, `{"size":3}`} {
			patch(t, a, `{"spec":%s}`, spec)
		}
		c.add(t, "z")
	})
}

func TestFinalizedDeletionIsDeliveredAlike(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	c := newConfigMaps(t, p)
	expectLiveAndReplayed(t, p, watchOf(c.path, version(c.start)), currentForms, map[string][]string{
		"labelSelector=": {"ADDED a", "MODIFIED a", "DELETED a", "ADDED a"},
	}, func() {
		a := c.object("a")
		a.SetFinalizers([]string{"example.com/keep"})
		remove(t, create(t, a))
		patch(t, a, `{"metadata":{"finalizers":null}}`)
		c.add(t, "a")
	})
}

// legacy turns the path of a collection into its older /watch/ form.
func legacy(path string) string { return strings.Replace(path, "/v1/", "/v1/watch/", 1) }

func TestLegacyWatchPathsAreServed(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	eachCollection(t, p, func(t *testing.T, c collection) {
		p.settle(t, c.path, c.add(t, "a", "b"))
		clusterWide := legacy(strings.Replace(c.path, "/namespaces/"+c.namespace, "", 1))

		var open []streamPair
		for _, tc := range []struct {
			request request
			want    []string
		}{
			{getOf(legacy(c.path)), []string{"ADDED a", "ADDED b"}},
			{getOf(legacy(c.path), version(c.start)), []string{"ADDED a", "ADDED b"}},
			{getOf(legacy(c.path), anyVersion, "watch=false", "fieldSelector=metadata.name!=a"), []string{"ADDED b"}},
			{getOf(legacy(c.path)+"/b", anyVersion), []string{"ADDED b"}},
			{getOf(clusterWide, anyVersion, "fieldSelector=metadata.namespace="+c.namespace), []string{"ADDED a", "ADDED b"}},
			// Only the watch parameter, not the path, makes a watch default to a streaming list.
			{getOf(legacy(c.path)+"/b", anyVersion, withBookmarks), []string{"ADDED b"}},
			{watchOf(legacy(c.path)+"/b", anyVersion, withBookmarks), []string{"ADDED b", endOfState}},
		} {
			for _, f := range mirroredForms {
				w := p.watch(t, tc.request.in(f), fromMirror)
				w.expect(t, tc.want...)
				open = append(open, w)
			}
		}

		namedTwice := getOf(legacy(c.path)+"/b", anyVersion, "fieldSelector=metadata.name=b")
		p.watch(t, namedTwice, fromEither).expect(t, "ADDED b")

		touch(t, c.object("b"))
		for _, w := range open {
			w.expect(t, "MODIFIED b")
		}
	})
}

func TestWatchOfOneNamespaceObjectIsServed(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: newNamespace(t)}}
	p.settle(t, "/api/v1/namespaces", touch(t, namespace))
	// In these paths the object's name stands where a namespace usually does.
	p.same(t, getOf("/api/v1/namespaces/"+namespace.Name, anyVersion), fromMirror).expectStatus(t, http.StatusOK)
	w := p.watch(t, getOf("/api/v1/watch/namespaces/"+namespace.Name, anyVersion), fromMirror)
	w.expect(t, "ADDED "+namespace.Name)
	touch(t, namespace)
	w.expect(t, "MODIFIED "+namespace.Name)
}

func TestWatchIsServedOverHTTP1(t *testing.T) {
	t.Parallel()
	p := shared.pair(t, overHTTP1(cluster.Admin()))
	c := newConfigMaps(t, p)
	expectLiveAndReplayed(t, p, watchOf(c.path, version(c.start)), mirroredForms, map[string][]string{
		"labelSelector=": {"ADDED a", "ADDED b"},
	}, func() { c.add(t, "a", "b") })
	p.watch(t, watchOf(c.path, futureVersion, "timeoutSeconds=1"), fromMirror).expectEnd(t)
}

func TestWatchEndsCleanlyAtTimeoutSecondsOnly(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	c := newConfigMaps(t, p)
	fromStart := watchOf(c.path, version(c.start))
	unbounded := []streamPair{
		p.watch(t, fromStart.with("timeout=1s"), fromMirror),
		p.watch(t, fromStart.with("timeoutSeconds=0"), fromMirror),
	}

	began := time.Now()
	bounded := p.watch(t, fromStart.with("timeoutSeconds=2"), fromMirror)
	bounded.gateway.expectEnd(t)
	if lasted := time.Since(began); lasted < 2*time.Second {
		t.Errorf("a watch with timeoutSeconds=2 ended after %v", lasted)
	}
	bounded.direct.expectEnd(t)

	c.add(t, "a")
	for _, w := range unbounded {
		w.expect(t, "ADDED a")
	}
}

// bookmarkPastAWrite returns a bookmark that covers a write which the watch does
// not select. It tries again if a busy server misses the moment at which one is due.
func bookmarkPastAWrite(t *testing.T, e *endpoint, c collection, r request) (bookmark event, response answer) {
	t.Helper()
	eventually(t, func() error {
		// A parallel test can wait for its turn until c.start is too old.
		s := e.watch(t, r.with(version(c.writeElsewhere(t)), withBookmarks, "timeoutSeconds=4"))
		defer s.close()
		unseen := revision(t, c.writeElsewhere(t))
		for {
			var err error
			if bookmark, err = s.next(); err != nil {
				return fmt.Errorf("%s: no bookmark reached %d: %w", r, unseen, err)
			}
			if bookmark.String() != string(watch.Bookmark) {
				t.Fatalf("%s: got %q, want only bookmarks", r, bookmark)
			}
			if response = s.answer; revision(t, bookmark.object.get(atVersion)) >= unseen {
				return nil
			}
		}
	})
	return bookmark, response
}

func TestBookmarkPrecedesTheDeadlineAndCanBeResumedFrom(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	eachCollection(t, p, func(t *testing.T, c collection) {
		for _, f := range currentForms {
			t.Run(f.name, func(t *testing.T) {
				t.Parallel()
				name := strings.ReplaceAll(f.name, " ", "-")
				r := watchOf(c.path, "fieldSelector=metadata.name="+name).in(f)

				want, _ := bookmarkPastAWrite(t, p.direct, c, r)
				got, response := bookmarkPastAWrite(t, p.gateway, c, r)
				must(t, response.checkSource(fromMirror))
				must(t, eventsDiffer(r, want, got))

				c.add(t, name)
				p.watch(t, r.with(version(got.object.get(atVersion))), fromMirror).expect(t, "ADDED "+name)
			})
		}
	})
}

func TestBookmarksAreSentOnlyOnRequest(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	c := newConfigMaps(t, p)
	c.writeElsewhere(t)
	w := p.watch(t, watchOf(c.path, anyVersion, "timeoutSeconds=4"), fromMirror)
	if events := slices.Concat(w.direct.rest(t), w.gateway.rest(t)); len(events) > 0 {
		t.Errorf("got %q, want no events", events)
	}
}
