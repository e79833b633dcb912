package informers

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A Write is a request that has changed objects, or may have.
type Write struct {
	Kind schema.GroupVersionKind
	// Key has no name if the write was to many objects, and then no namespace if to many of those.
	Key types.NamespacedName
	// Result is the object as the server stored it, or nil if that is unknown.
	Result Object
}

// A writeNumber orders the writes to one kind.
type writeNumber uint64

// An assumption is an object's state at a revision that its informer has yet to reach.
// Readers see it. Handlers do not: they hear of the change from the stream, in its turn.
type assumption struct {
	entry    *entry // nil if the informer does not select it then
	revision revision
}

// A doubt stands for writes to one key whose outcome a reader must ask the server for.
type doubt struct {
	first, last writeNumber
	// revision is the newest of theirs, or 0 unless all are known.
	revision revision
}

// Wrote makes every read that begins after it reflect a write. It never waits for the
// server, starts no informer, and keeps no reference to the result.
func (p *Pool) Wrote(w Write) {
	var kinds []*kind
	p.mu.RLock()
	for gvk, k := range p.kinds {
		if gvk.GroupKind() == w.Kind.GroupKind() {
			kinds = append(kinds, k)
		}
	}
	p.mu.RUnlock()
	for _, k := range kinds {
		k.wrote(w)
	}
}

func (k *kind) wrote(w Write) {
	r := k.resource.Load()
	if r != nil && !r.namespaced {
		w.Key.Namespace = ""
	}
	// A client refuses to send a request with such a key, and could not look it up either.
	if r == nil || r.namespaced && w.Key.Namespace == "" && w.Key.Name != "" ||
		len(rest.IsValidPathSegmentName(w.Key.Namespace)) > 0 || len(rest.IsValidPathSegmentName(w.Key.Name)) > 0 {
		return
	}

	var touched []*informer
	k.mu.RLock()
	for _, d := range k.demands {
		if d.informer != nil && d.form != Ownership && d.mayHold(w.Key) {
			touched = append(touched, d.informer)
		}
	}
	fields := k.schema
	k.mu.RUnlock()

	var at revision
	if w.Result != nil {
		at = parseRevision(w.Result.GetResourceVersion())
	}
	known := map[*informer]*entry{}
	for _, i := range touched {
		if e, ok := i.outcome(w, fields); ok {
			known[i] = e
		}
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	k.writes++
	for _, i := range touched {
		if e, ok := known[i]; ok {
			i.assume(w.Key, e, at)
		} else {
			i.addDoubt(w.Key, at)
		}
	}
}

// outcome returns what the informer will hold after a write, if its result tells.
func (i *informer) outcome(w Write, fields *selector.Schema) (e *entry, known bool) {
	k, d := i.kind, i.demand
	if w.Result == nil || w.Kind != k.gvk {
		return nil, false
	}
	var example runtime.Object
	if FormOf(w.Result) != Metadata {
		example = w.Result
	}
	matches, exact := fields.Matcher(d.Filter, example)
	if !matches(w.Result, w.Result) {
		return nil, true
	}
	if copied := d.form.copyOf(w.Result, k.pool.options.Scheme, k.gvk); exact && copied != nil {
		e, err := newEntry(copied, d.form, d.Policy.Transform)
		return e, err == nil // a look-up will report the error
	}
	return nil, false
}

func (d *demand) mayHold(key types.NamespacedName) bool {
	if key.Name == "" {
		return key.Namespace == "" || d.namespace == "" || d.namespace == key.Namespace
	}
	return d.Filter.Admits(key.Namespace, key.Name)
}

func (i *informer) assume(key types.NamespacedName, e *entry, at revision) {
	if a := i.ahead.get(key); at > i.progress && (a == nil || at > a.revision) {
		i.ahead.set(key, &assumption{e, at})
	}
}

// assumed returns what is known of an object beyond the stream, or nil.
func (i *informer) assumed(key types.NamespacedName) *assumption {
	if a := i.ahead.get(key); a != nil && a.revision > i.progress {
		return a
	}
	return nil
}

func (i *informer) addDoubt(key types.NamespacedName, at revision) {
	d := i.unsure.get(key)
	if d == nil || i.dispelled(d) {
		d = &doubt{first: i.kind.writes, revision: at}
		i.unsure.set(key, d)
	}
	if d.last = i.kind.writes; at == 0 || d.revision == 0 {
		d.revision = 0
	} else {
		d.revision = max(d.revision, at)
	}
}

// dispelled reports whether the stream has come past the writes of a doubt.
func (i *informer) dispelled(d *doubt) bool { return d.revision != 0 && d.revision <= i.progress }

// resolveDoubt notes that the outcome of a key's writes is known up to one of them.
func (i *informer) resolveDoubt(key types.NamespacedName, upTo writeNumber) {
	switch d := i.unsure.get(key); {
	case d == nil:
	case d.last <= upTo:
		i.unsure.delete(key)
	default:
		d.first = max(d.first, upTo+1)
	}
}

// forgetWrites drops those that the stream has come past.
func (i *informer) forgetWrites() {
	i.forgetAssumptions(i.progress)
	for key, d := range i.unsure.in("") {
		if i.dispelled(d) {
			i.unsure.delete(key)
		}
	}
}

func (i *informer) forgetAssumptions(upTo revision) {
	for key, a := range i.ahead.in("") {
		if a.revision <= upTo {
			i.ahead.delete(key)
		}
	}
}

// doubtsAbout returns the keys whose writes up to one number a read has to know the outcome of.
// A key with no name stands for all the objects of a namespace.
func (i *informer) doubtsAbout(read types.NamespacedName, upTo writeNumber) []types.NamespacedName {
	if len(i.unsure) == 0 {
		return nil
	}
	var keys []types.NamespacedName
	add := func(key types.NamespacedName, d *doubt) {
		if d != nil && d.first <= upTo && !i.dispelled(d) {
			keys = append(keys, key)
		}
	}
	add(types.NamespacedName{}, i.unsure.get(types.NamespacedName{}))
	if namespace := (types.NamespacedName{Namespace: read.Namespace}); read.Name != "" {
		add(namespace, i.unsure.get(namespace))
		add(read, i.unsure.get(read))
		return keys
	}
	for key, d := range i.unsure.in(read.Namespace) {
		add(key, d)
	}
	return keys
}

// lookUp asks the server for one object, just as the informer would get it.
func (i *informer) lookUp(ctx context.Context, key types.NamespacedName) error {
	i.kind.mu.RLock()
	writes := i.kind.writes
	i.kind.mu.RUnlock()

	list, err := i.objectsAt.list(ctx, only(i.demand.Filter, key), metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("reading back %s %s after a write: %w", i.kind.gvk.Kind, key, err)
	}
	var e *entry
	err = meta.EachListItem(list, func(object runtime.Object) (err error) {
		e, err = newEntry(object, i.demand.form, i.demand.Policy.Transform)
		return err
	})
	if err == nil {
		i.update(func() {
			i.assume(key, e, revisionOf(list))
			i.resolveDoubt(key, writes)
		})
	}
	return err
}
