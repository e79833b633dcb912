package gc_test

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func writeJSON(w http.ResponseWriter, code int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value)
}

func notFound(resource, name string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		status := apierrors.NewNotFound(schema.ParseGroupResource(resource), name).Status()
		status.APIVersion, status.Kind = "v1", "Status"
		writeJSON(w, http.StatusNotFound, status)
	}
}

func TestOnlyA404ThatNamesTheOwnerShowsThatItIsGone(t *testing.T) {
	answers := map[string]func(owner string) http.HandlerFunc{
		"a proxy's page":   func(string) http.HandlerFunc { return http.NotFound },
		"no name":          func(string) http.HandlerFunc { return notFound("", "") },
		"another name":     func(string) http.HandlerFunc { return notFound("widgets.test.kubefan.io", "other") },
		"another resource": func(owner string) http.HandlerFunc { return notFound("namespaces", owner) },
		"a node's view": func(owner string) http.HandlerFunc {
			return func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("X-Kubefan-Source", "mirror")
				notFound("widgets.test.kubefan.io", owner)(w, r)
			}
		},
	}
	p := newProxy()
	c := startCollector(t, p.config(), worldResources)
	for name, answer := range answers {
		t.Run(name, func(t *testing.T) {
			c := collector{c.Collector, t}
			w := newWorld(t)
			p.answer(w.nameOf("widget"), answer(w.nameOf("widget")))
			w.create("a widget")
			c.expectObstacle(w.nameOf("a"), "cannot read its owner")
			w.expect("a widget")

			p.Intercept(nil)
			c.settle()
			w.expect()
		})
	}
}

func TestOwnerThatTheInformerHasYetToShowKeepsItsDependents(t *testing.T) {
	for name, cached := range map[string]bool{"read live": false, "read from a cache that has its predecessor": true} {
		t.Run(name, func(t *testing.T) {
			p := newProxy()
			c := startCollector(t, p.config(), worldResources)
			w := newWorld(t, "widget", "old widget")
			c.settle()

			resume := p.stall("widgets")
			if cached {
				predecessor := metav1.PartialObjectMetadata{
					TypeMeta:   metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadata"},
					ObjectMeta: metav1.ObjectMeta{Name: w.nameOf("widget"), UID: w.uids["widget"]},
				}
				p.answer(w.nameOf("widget"), func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, predecessor) })
			}
			w.delete("widget", background)
			w.create("widget", "new widget ghost")
			w.await("widget", "new widget", "old widget~")

			resume()
			p.Intercept(nil)
			c.settle()
			w.expect("widget", "new widget")
		})
	}
}

func TestDependentThatChangedUnseenIsNotDeleted(t *testing.T) {
	changes := map[string]struct {
		change func(*world)
		want   lines
	}{
		"adopted":    {func(w *world) { w.set("a widget gadget") }, lines{"gadget", "a gadget"}},
		"released":   {func(w *world) { w.set("a") }, lines{"gadget", "a"}},
		"made again": {func(w *world) { w.delete("a", background); w.create("a") }, lines{"gadget", "a"}},
		"but one that is merely relabelled is": {
			func(w *world) { w.patch("a", map[string]any{"labels": map[string]string{"new": "yes"}}) }, lines{"gadget"},
		},
	}
	p := newProxy()
	c := startCollector(t, p.config(), worldResources)
	for name, tc := range changes {
		t.Run(name, func(t *testing.T) {
			c := collector{c.Collector, t}
			w := newWorld(t, "widget", "gadget", "a widget")
			c.settle()

			resume := p.stall("configmaps")
			tc.change(w)
			w.delete("widget", background)
			// It reads the dependent only after a delete has been refused.
			must(t, poll(t, func() bool { return p.count("GET", "/"+w.nameOf("a")) > 0 }))
			resume()
			c.settle()
			w.expect(tc.want...)
		})
	}
}

func TestFinalizerWaitsForDependentsThatTheInformerHasYetToShow(t *testing.T) {
	cases := []struct {
		name       string
		policy     metav1.DeletionPropagation
		seen, late lines
		want       lines
	}{
		{"orphan", orphan, lines{"widget"}, lines{"a widget"}, lines{"a"}},
		{"foreground", foreground, lines{"widget"}, lines{"a widget! +hold"}, lines{"widget +foreground ...", "a widget! +hold ..."}},
		{"foreground, two levels down", foreground, lines{"widget", "secret widget!"}, lines{"a secret! +hold"},
			lines{"widget +foreground ...", "secret widget! +foreground ...", "a secret! +hold ..."}},
	}
	p := newProxy()
	c := startCollector(t, p.config(), worldResources)
	for _, tc := range cases {
		t.Run(tc.name, func(t *testing.T) {
			c := collector{c.Collector, t}
			w := newWorld(t, tc.seen...)
			c.settle()

			resume := p.stall("configmaps")
			w.create(tc.late...)
			lists := p.count("GET /api/v1/configmaps")
			w.delete("widget", tc.policy)
			must(t, poll(t, func() bool { return p.count("GET /api/v1/configmaps") > lists }))
			resume()
			c.settle()
			w.expect(tc.want...)
		})
	}
}

func TestOwnerNameIsNeverTakenForAPath(t *testing.T) {
	p := newProxy()
	w := newWorld(t, "a")
	ref := w.reference("ghost")
	ref.Name = "../secrets/" + w.nameOf("ghost")
	w.patch("a", map[string]any{"ownerReferences": []metav1.OwnerReference{ref}})

	startCollector(t, p.config(), worldResources).settle()
	if n := p.count(w.nameOf("ghost")); n > 0 || len(w.state()) != 1 {
		t.Errorf("made %d requests for the owner and left %q, want none and the dependent", n, w.state())
	}
}

func TestOrphanOutlivesAnOwnerThatCouldNotBeReadAtFirst(t *testing.T) {
	w := newWorld(t, "b", "c secretghost b", "d alien secretghost b")
	w.delete("b", orphan)
	p := newProxy()
	p.Fail(func(r *http.Request) error {
		if path.Base(r.URL.Path) == w.nameOf("secretghost") {
			return errors.New("not yet")
		}
		return nil
	})
	c := startCollector(t, p.config(), worldResources)
	c.expectObstacle(w.nameOf("c")+": cannot read its owner", w.nameOf("d")+": cannot read its owner")
	p.Fail(nil)
	c.settle()
	w.expect("c", "d alien secretghost")
}

func TestPatchWithNoEffectIsReportedAndTriedAgain(t *testing.T) {
	w := newWorld(t, "a", "undone a", "unstored a")
	w.delete("a", orphan)
	p := newProxy()
	p.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		switch r.Method + " " + path.Base(r.URL.Path) {
		case "PATCH " + w.nameOf("undone"): // as by a webhook that puts the reference back
			r.Body, r.ContentLength = io.NopCloser(strings.NewReader("{}")), 2
		case "PATCH " + w.nameOf("unstored"):
			r.URL.RawQuery += "&dryRun=All"
		}
		return false
	})
	c := startCollector(t, p.config(), worldResources)
	c.expectObstacle(w.nameOf("undone"), w.nameOf("unstored"), "had no effect")
	p.Intercept(nil)
	c.settle()
	w.expect("undone", "unstored")
}
