package cache_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	toolscache "k8s.io/client-go/tools/cache"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A recorder is an event handler that keeps its events, and checks that they come in a
// possible order.
type recorder struct {
	t            failer
	registration toolscache.ResourceEventHandlerRegistration

	mu          sync.Mutex // guards the fields below
	events      []string
	objects     map[client.ObjectKey]client.Object
	deleted     []client.Object // each as it was last held
	lastVersion string          // of the latest event
	err         error
}

func record(t failer, informer crcache.Informer) *recorder {
	t.Helper()
	r := &recorder{t: t, objects: map[client.ObjectKey]client.Object{}}
	var err error
	r.registration, err = informer.AddEventHandler(r)
	must(t, err)
	return r
}

func (r *recorder) OnAdd(item any, initial bool) {
	r.note(map[bool]string{true: "list", false: "add"}[initial], item, func(held client.Object) bool { return held == nil })
}

func (r *recorder) OnUpdate(old, item any) {
	r.note("update", item, func(held client.Object) bool {
		if held == nil || versioned(held) != versioned(old.(client.Object)) || held.GetUID() != item.(client.Object).GetUID() {
			return false
		}
		order, _ := resourceversion.CompareResourceVersion(held.GetResourceVersion(), item.(client.Object).GetResourceVersion())
		return order < 0
	})
}

func (r *recorder) OnDelete(item any) {
	if unknown, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
		item = unknown.Obj
	}
	r.note("delete", item, func(held client.Object) bool { return held != nil })
}

func (r *recorder) note(verb string, item any, mayFollow func(held client.Object) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	object := item.(client.Object)
	key, event := client.ObjectKeyFromObject(object), verb+" "+object.GetName()
	if !mayFollow(r.objects[key]) {
		r.err = errors.Join(r.err, fmt.Errorf("%s %s cannot follow %q", verb, versioned(object), r.events))
	}
	if held := r.objects[key]; verb == "delete" && held != nil {
		r.deleted = append(r.deleted, held)
	}
	if r.objects[key] = object; verb == "delete" {
		delete(r.objects, key)
	} else if len(object.GetLabels()) > 0 {
		event += " " + labels.FormatLabels(object.GetLabels())
	}
	r.events, r.lastVersion = append(r.events, event), object.GetResourceVersion()
}

func versioned(object client.Object) string {
	return client.ObjectKeyFromObject(object).String() + "@" + object.GetResourceVersion()
}

func (r *recorder) awaitSync() {
	r.t.Helper()
	eventually(r.t, func() error { return same("synced", []bool{r.registration.HasSynced()}, []bool{true}) })
}

// want fails unless these are the next events.
func (r *recorder) want(events ...string) {
	r.t.Helper()
	_ = poll(func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.events) < len(events) {
			return errors.New("more are due")
		}
		return nil
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	must(r.t, errors.Join(r.err, same("events", r.events, events)))
	r.events = nil
}

// held describes the objects that exist according to the events so far.
func (r *recorder) held() ([]string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var held []string
	for object := range maps.Values(r.objects) {
		held = append(held, versioned(object))
	}
	slices.Sort(held)
	return held, r.err
}
