package cache_test

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/cache"
	"github.com/kubefan/kubefan/internal/testkit/property"
)

var steps = flag.Int("steps", 25, "the steps of each case of TestEachScopeEqualsALiveList")

var alternatives = []string{"", "a", "a=1", "a=2", "b", "a=1,b", "!a", "b!=1"}

// A world is some scopes over two namespaces, with what each should select.
type world struct {
	*operator
	t          *rapid.T
	namespaces []string
	subjects   []*subject
	releases   []func()
	history    []*corev1.Secret // every write; a deletion has no resourceVersion
}

type subject struct {
	scope        *cache.Scope
	metadata     bool
	namespaces   sets.Set[string]
	alternatives []string
	watch        *cache.Watch
	events       *recorder
	// selections has what the present watch has been asked to select, oldest first.
	selections []func(*corev1.Secret) bool
}

func selects(namespaces sets.Set[string], alternatives ...string) func(*corev1.Secret) bool {
	namespaces = namespaces.Clone()
	return func(object *corev1.Secret) bool {
		return namespaces.Has(object.Namespace) && slices.ContainsFunc(alternatives, func(alternative string) bool {
			return matching(alternative).(client.MatchingLabelsSelector).Matches(labels.Set(object.Labels))
		})
	}
}

func (s *subject) drawFilter(t *rapid.T) cache.Filter {
	s.alternatives = rapid.SliceOfN(rapid.SampledFrom(alternatives), 1, 3).Draw(t, "alternatives")
	filter := cache.Where(matching(s.alternatives[0]))
	for _, alternative := range s.alternatives[1:] {
		filter = filter.Or(matching(alternative))
	}
	return filter
}

func (w *world) rewatch(s *subject) {
	if s.watch != nil {
		s.watch.Stop()
	}
	var object client.Object = &corev1.Secret{}
	if s.metadata = rapid.Bool().Draw(w.t, "metadata"); s.metadata {
		object = secretMetadata()
	}
	var err error
	s.watch, err = s.scope.Watch(object, s.drawFilter(w.t))
	must(w.t, err)
	s.events, s.selections = record(w.t, s.watch.Informer()), []func(*corev1.Secret) bool{selects(s.namespaces, s.alternatives...)}
}

func (w *world) step() {
	t, c := w.t, w.GetClient()
	s := w.subjects[rapid.IntRange(0, len(w.subjects)-1).Draw(t, "scope")]
	namespace := w.namespaces[rapid.IntRange(0, 1).Draw(t, "namespace")]
	object := secret(namespace, rapid.SampledFrom([]string{"x", "y"}).Draw(t, "name"),
		rapid.SampledFrom([]string{"", "a=1", "a=2", "b=1", "b=2", "a=1,b=1"}).Draw(t, "labels"))
	switch rapid.SampledFrom([]string{"put", "put", "put", "put", "delete", "filter", "rewatch", "namespace", "stall", "read"}).Draw(t, "action") {
	case "put":
		must(t, put(t.Context(), c, object))
		w.history = append(w.history, object)
	case "delete":
		must(t, client.IgnoreNotFound(c.Delete(t.Context(), object)))
		w.history = append(w.history, object)
	case "filter":
		must(t, s.watch.SetFilter(s.drawFilter(t)))
	case "rewatch":
		w.rewatch(s)
	case "namespace":
		if s.namespaces.Has(namespace) {
			s.namespaces.Delete(namespace)
			must(t, s.scope.RemoveNamespaces(namespace))
		} else {
			s.namespaces.Insert(namespace)
			must(t, s.scope.AddNamespaces(namespace))
		}
	case "stall":
		w.releases = append(w.releases, w.proxy.stall(rapid.SampledFrom([]string{namespace, "labelSelector=a", "labelSelector=b"}).Draw(t, "stalled")))
	case "read":
		w.checkReads()
	}
	s.selections = append(s.selections, selects(s.namespaces, s.alternatives...))
}

// checkDeletions looks for the cause of each: a later state that was deleted or not selected.
func (w *world) checkDeletions(s *subject) {
	s.events.mu.Lock()
	defer s.events.mu.Unlock()
	for _, deleted := range s.events.deleted {
		since := slices.IndexFunc(w.history, func(state *corev1.Secret) bool { return versioned(state) == versioned(deleted) })
		if !slices.ContainsFunc(w.history[since:], func(state *corev1.Secret) bool {
			return client.ObjectKeyFromObject(state) == client.ObjectKeyFromObject(deleted) &&
				(state.ResourceVersion == "" || slices.ContainsFunc(s.selections, func(selects func(*corev1.Secret) bool) bool { return !selects(state) }))
		}) {
			w.t.Fatalf("%s was reported deleted for no reason, in %q", versioned(deleted), s.events.events)
		}
	}
}

// live describes what the server has for some alternatives in a subject's namespaces.
func (w *world) live(s *subject, server []corev1.Secret, alternatives ...string) (selected []string) {
	for _, object := range server {
		if selects(s.namespaces, alternatives...)(&object) {
			selected = append(selected, versioned(&object))
		}
	}
	slices.Sort(selected)
	return selected
}

// checkReads releases the stalled watches, and reads before they can have caught up.
func (w *world) checkReads() (server []corev1.Secret) {
	for _, namespace := range w.namespaces {
		list := &corev1.SecretList{}
		must(w.t, admin.List(w.ctx(), list, client.InNamespace(namespace)))
		server = append(server, list.Items...)
	}
	for _, release := range w.releases {
		release()
	}
	for _, s := range w.subjects {
		for _, alternative := range s.alternatives {
			var list client.ObjectList = &corev1.SecretList{}
			if s.metadata {
				list = &metav1.PartialObjectMetadataList{TypeMeta: secretMetadata().TypeMeta}
			}
			must(w.t, s.scope.GetClient().List(w.ctx(), list, matching(alternative)))
			must(w.t, same("a list of "+alternative, describeItems(list, versioned), w.live(s, server, alternative)))
		}
	}
	return server
}

func TestEachScopeEqualsALiveList(t *testing.T) {
	t.Parallel()
	namespaces := []string{newNamespace(t, nil), newNamespace(t, nil)}
	property.Check(t, func(t *rapid.T) {
		for _, namespace := range namespaces {
			must(t, admin.DeleteAllOf(t.Context(), &corev1.Secret{}, client.InNamespace(namespace)))
		}
		w := &world{operator: startOperator(t), t: t, namespaces: namespaces}
		for i := range 3 {
			s := &subject{namespaces: sets.New(namespaces...)}
			s.scope = w.scopeWith(cache.ScopeOptions{Name: fmt.Sprint(i), Namespaces: namespaces, FailUncoveredReads: true})
			w.rewatch(s)
			w.subjects = append(w.subjects, s)
		}
		for range *steps {
			w.step()
		}

		server := w.checkReads()
		for _, s := range w.subjects {
			eventually(t, func() error {
				held, err := s.events.held()
				return errors.Join(err, same("the handler's objects of "+strings.Join(s.alternatives, " or "), held, w.live(s, server, s.alternatives...)))
			})
			w.checkDeletions(s)
			s.scope.Close()
		}
		w.wantInformers()
	})
}
