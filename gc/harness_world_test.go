package gc_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/gc"
	"github.com/kubefan/kubefan/internal/kube/catalog"
)

const (
	farNamespace = "far"
	// patience bounds a wait that normally takes a fraction of a second.
	patience = time.Minute

	background = metav1.DeletePropagationBackground
	foreground = metav1.DeletePropagationForeground
	orphan     = metav1.DeletePropagationOrphan
)

// A kind is a resource and a namespace. A world chooses an object's kind by the prefix of its
// name.
type kind struct {
	prefix      string
	group, name string
	namespace   string // empty if it is cluster-scoped
}

var (
	configMap = kind{"", "", "ConfigMap", "default"}
	far       = kind{"far", "", "ConfigMap", farNamespace}
	secret    = kind{"secret", "", "Secret", "default"}
	widget    = kind{"widget", "test.kubefan.io", "Widget", "default"}
	gadget    = kind{"gadget", "test.kubefan.io", "Gadget", ""}
	// The CRDs of novelty, passing and relic are created by the tests that need them. That of alien never exists.
	novelty = kind{"novelty", "novel.kubefan.io", "Novelty", "default"}
	passing = kind{"passing", "passing.test.kubefan.io", "Passing", "default"}
	relic   = kind{"relic", "test.kubefan.io", "Relic", ""}
	alien   = kind{"alien", "alien.kubefan.io", "Alien", "default"}

	kinds = []kind{far, secret, widget, gadget, novelty, passing, relic, alien, configMap}
)

func kindOf(name string) kind {
	return kinds[slices.IndexFunc(kinds, func(k kind) bool { return strings.HasPrefix(name, k.prefix) })]
}

func (k kind) resource() schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: k.group, Version: "v1", Resource: strings.ToLower(k.name) + "s"}
}

func (k kind) client() dynamic.ResourceInterface {
	return objects.Resource(k.resource()).Namespace(k.namespace)
}

// define creates the kind's definition, in the versions v1 and v1beta1, and waits until it is served.
func (k kind) define(ctx context.Context) error {
	scope := "Namespaced"
	if k.namespace == "" {
		scope = "Cluster"
	}
	var crd unstructured.Unstructured
	const anything = `"schema": {"openAPIV3Schema": {"type": "object"}}`
	err := crd.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": %q},
		"spec": {"group": %q, "scope": %q, "names": {"plural": %q, "kind": %q}, "versions": [
			{"name": "v1", "served": true, "storage": true, %[6]s}, {"name": "v1beta1", "served": true, "storage": false, %[6]s}]}}`,
		k.resource().GroupResource(), k.group, scope, k.resource().Resource, k.name, anything))
	if err != nil {
		return err
	}
	if _, err := objects.Resource(catalog.Definitions).Create(ctx, &crd, metav1.CreateOptions{}); err != nil {
		return err
	}
	if err := k.age(ctx); err != nil {
		return err
	}
	return k.awaitServed(ctx, true)
}

// age backdates a definition, since kube-apiserver delays each create by 2 s while that is new.
func (k kind) age(ctx context.Context) error {
	const patch = `[{"op": "test", "path": "/status/conditions/1/type", "value": "Established"},
		{"op": "test", "path": "/status/conditions/1/status", "value": "True"},
		{"op": "replace", "path": "/status/conditions/1/lastTransitionTime", "value": "2000-01-01T00:00:00Z"}]`
	var refusal error
	err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		_, refusal = objects.Resource(catalog.Definitions).Patch(ctx, k.resource().GroupResource().String(), types.JSONPatchType, []byte(patch), metav1.PatchOptions{}, "status")
		return refusal == nil, nil
	})
	return errors.Join(err, refusal)
}

func (k kind) awaitServed(ctx context.Context, want bool) error {
	return wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		_, err := k.client().List(ctx, metav1.ListOptions{})
		return (err == nil) == want, nil
	})
}

// A world is some objects that a test has to itself. It describes each in one line:
//
//	b a! c~ +hold ...
//
// is an object b that has the owners a, which it blocks, and c, under a wrong UID; that has
// a finalizer; and that is terminating. An owner that was not created has never existed.
type world struct {
	t     *testing.T
	id    string
	uids  map[string]types.UID
	kinds map[kind]bool // those that state looks at
	story []string      // what the test has done
}

var worlds atomic.Int64

var finalizers = map[string]string{"+hold": "kubefan.io/hold", "+orphan": metav1.FinalizerOrphanDependents, "+foreground": metav1.FinalizerDeleteDependents}

func newWorld(t *testing.T, lines ...string) *world {
	t.Helper()
	w := &world{t: t, id: fmt.Sprint("w", worlds.Add(1)), uids: map[string]types.UID{}, kinds: map[kind]bool{}}
	w.create(lines...)
	return w
}

func (w *world) nameOf(name string) string { return w.id + "-" + name }

// create gives objects their owners only once all exist, so that they may form cycles.
func (w *world) create(lines ...string) {
	w.t.Helper()
	w.story = append(w.story, lines...)
	for _, line := range lines {
		name := strings.Fields(line)[0]
		k := kindOf(name)
		var o unstructured.Unstructured
		o.SetGroupVersionKind(k.resource().GroupVersion().WithKind(k.name))
		o.SetName(w.nameOf(name))
		o.SetLabels(map[string]string{"world": w.id})
		created, err := k.client().Create(w.t.Context(), &o, metav1.CreateOptions{})
		must(w.t, err)
		w.uids[name], w.kinds[k] = created.GetUID(), true
	}
	for _, line := range lines {
		if strings.Contains(line, " ") {
			w.set(line)
		}
	}
}

// set replaces an object's owners and finalizers.
func (w *world) set(line string) {
	w.t.Helper()
	words := strings.Fields(line)
	var owners []metav1.OwnerReference
	var held []string
	for _, word := range words[1:] {
		if finalizer, ok := finalizers[word]; ok {
			held = append(held, finalizer)
		} else {
			owners = append(owners, w.reference(word))
		}
	}
	w.patch(words[0], map[string]any{"ownerReferences": owners, "finalizers": held})
}

func (w *world) reference(word string) metav1.OwnerReference {
	name := strings.TrimRight(word, "~!")
	k, uid := kindOf(name), w.uids[name]
	if uid == "" || strings.Contains(word, "~") {
		uid = types.UID("no-" + w.nameOf(name))
	}
	return metav1.OwnerReference{
		APIVersion: k.resource().GroupVersion().String(), Kind: k.name, Name: w.nameOf(name), UID: uid,
		BlockOwnerDeletion: new(strings.HasSuffix(word, "!")),
	}
}

func (w *world) patch(name string, metadata map[string]any) {
	w.t.Helper()
	patch, err := json.Marshal(map[string]any{"metadata": metadata})
	must(w.t, err)
	_, err = kindOf(name).client().Patch(w.t.Context(), w.nameOf(name), types.MergePatchType, patch, metav1.PatchOptions{})
	must(w.t, err)
}

func (w *world) delete(name string, policy metav1.DeletionPropagation) {
	w.t.Helper()
	w.story = append(w.story, fmt.Sprint("delete ", name, " ", policy))
	must(w.t, kindOf(name).client().Delete(w.t.Context(), w.nameOf(name), metav1.DeleteOptions{PropagationPolicy: &policy}))
}

// lift removes the finalizer +hold, and leaves any other.
func (w *world) lift(name string) {
	w.t.Helper()
	w.story = append(w.story, "lift "+name)
	o, err := kindOf(name).client().Get(w.t.Context(), w.nameOf(name), metav1.GetOptions{})
	must(w.t, err)
	w.patch(name, map[string]any{
		"resourceVersion": o.GetResourceVersion(),
		"finalizers":      slices.DeleteFunc(o.GetFinalizers(), func(f string) bool { return f == finalizers["+hold"] }),
	})
}

// state returns the line of each object that exists, sorted.
func (w *world) state() (lines []string) {
	w.t.Helper()
	for k := range w.kinds {
		list, err := k.client().List(w.t.Context(), metav1.ListOptions{LabelSelector: "world=" + w.id})
		must(w.t, err)
		for i := range list.Items {
			lines = append(lines, w.describe(&list.Items[i]))
		}
	}
	slices.Sort(lines)
	return lines
}

func (w *world) describe(o metav1.Object) string {
	words := []string{strings.TrimPrefix(o.GetName(), w.nameOf(""))}
	for _, ref := range o.GetOwnerReferences() {
		word := strings.TrimPrefix(ref.Name, w.nameOf(""))
		if uid := w.uids[word]; uid != "" && uid != ref.UID {
			word += "~"
		}
		if *ref.BlockOwnerDeletion {
			word += "!"
		}
		words = append(words, word)
	}
	for _, word := range []string{"+hold", "+orphan", "+foreground"} {
		if slices.Contains(o.GetFinalizers(), finalizers[word]) {
			words = append(words, word)
		}
	}
	if o.GetDeletionTimestamp() != nil {
		words = append(words, "...")
	}
	return strings.Join(words, " ")
}

func (w *world) expect(want ...string) {
	w.t.Helper()
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), w.state(), cmpopts.EquateEmpty()); diff != "" {
		w.t.Fatalf("after %q the objects differ (-want +got):\n%s", w.story, diff)
	}
}

// await waits until the world is as described. It replaces settle and expect where the
// collector has work that it cannot finish.
func (w *world) await(want ...string) {
	w.t.Helper()
	slices.Sort(want)
	_ = poll(w.t, func() bool { return slices.Equal(w.state(), want) })
	w.expect(want...)
}

func poll(t *testing.T, holds func() bool) error {
	return wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, patience, true, func(context.Context) (bool, error) { return holds(), nil })
}

// A collector is a garbage collector that stops when its test ends.
type collector struct {
	*gc.Collector
	t *testing.T
}

// worldResources limits a collector to the resources that worlds use, so that it starts few
// informers.
var worldResources = gc.Options{Resources: []string{"configmaps", "secrets", "*.test.kubefan.io", "*.novel.kubefan.io"}}

func startCollector(t *testing.T, config *rest.Config, options gc.Options) collector {
	t.Helper()
	c, err := gc.Start(t.Context(), config, options)
	must(t, err)
	t.Cleanup(c.Stop)
	return collector{c, t}
}

func (c collector) settle() {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	must(c.t, c.Settled(ctx))
}

// expectObstacle waits until Settled fails with a message that has all of these parts.
func (c collector) expectObstacle(parts ...string) {
	c.t.Helper()
	var err error
	timeout := 100 * time.Millisecond
	if poll(c.t, func() bool {
		timeout += timeout / 2
		ctx, cancel := context.WithTimeout(c.t.Context(), timeout)
		defer cancel()
		err = c.Settled(ctx)
		return err == nil || !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(err.Error(), part) })
	}) != nil || err == nil {
		c.t.Fatalf("Settled returned %v, want an error with %q", err, parts)
	}
}
