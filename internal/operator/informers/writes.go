package informers

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A Write is a request that has changed objects, or may have.
type Write struct {
	Kind schema.GroupVersionKind
	// Key has no name if the write was to a collection, and no namespace either if that collection
	// spans namespaces.
	Key types.NamespacedName
	// Result is the object as the server stored it, or nil if that is unknown.
	Result Object
	// Began is what Pool.Mark returned before the request was sent.
	Began Mark
}

// A writeNumber orders the writes to one kind.
type writeNumber uint64

// Wrote tells the pool of a write, so that every read that begins afterwards reflects it. It never
// waits for the server, starts no informer, and keeps no reference to the result.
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

// wrote records a write with each informer that might hold the object: in its overlay if the result
// tells what the informer will hold, and otherwise as an unknown write. It copies and transforms
// the result outside the lock.
func (k *kind) wrote(w Write) {
	r := k.resource.Load()
	if r != nil && !r.namespaced {
		w.Key.Namespace = ""
	}
	// Ignore an invalid key. A client refuses to send a write with one, and would refuse the
	// look-up too, which would make every later read fail.
	if r == nil || r.namespaced && w.Key.Namespace == "" && w.Key.Name != "" ||
		len(rest.IsValidPathSegmentName(w.Key.Namespace)) > 0 || len(rest.IsValidPathSegmentName(w.Key.Name)) > 0 {
		return
	}

	var touched []*informer
	k.mu.RLock()
	for _, t := range k.sharedTerms {
		if t.informer != nil && t.form != Ownership && t.mayHold(w.Key) {
			touched = append(touched, t.informer)
		}
	}
	fields := k.schema
	k.mu.RUnlock()

	var at revision
	if w.Result != nil {
		at = parseRevision(w.Result.GetResourceVersion())
	}
	outcomes := map[*informer]*entry{}
	for _, i := range touched {
		if e, ok := i.outcome(w, fields); ok {
			outcomes[i] = e
		}
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	k.lastWrite++
	k.pool.highest.raise(at)
	for _, i := range touched {
		switch e, known := outcomes[i]; {
		case i.contradicts(w, at, known && e == nil):
			i.addUnknownWrite(w.Key, 0)
		case known:
			i.setOverlay(w.Key, e, at)
		default:
			i.addUnknownWrite(w.Key, at)
		}
	}
}

// outcome returns the entry that the informer will hold after a write, or nil if its filter does
// not match the result. known is false if the result does not tell: it is missing, is of another
// version, or lacks what the informer's form or filter needs.
func (i *informer) outcome(w Write, fields *selector.Schema) (e *entry, known bool) {
	k, t := i.kind, i.term
	if w.Result == nil || w.Kind != k.gvk {
		return nil, false
	}
	var example runtime.Object
	if FormOf(w.Result) != Metadata {
		example = w.Result
	}
	matches, exact := fields.Matcher(t.Filter, example)
	if !matches(w.Result, w.Result) {
		return nil, true
	}
	if copied := t.form.copyOf(w.Result, k.pool.options.Scheme, k.gvk); exact && copied != nil {
		e, err := newEntry(copied, t.form, t.Policy.Transform)
		return e, err == nil // a look-up will report the error
	}
	return nil, false
}

// mayHold reports whether the term could match an object that a write to this key has changed.
func (t *sharedTerm) mayHold(key types.NamespacedName) bool {
	if key.Name == "" {
		return key.Namespace == "" || t.namespace == "" || t.namespace == key.Namespace
	}
	return t.Filter.Admits(key.Namespace, key.Name)
}

// forgetWrites drops the overlay entries and unknown writes that readers no longer need.
func (i *informer) forgetWrites() {
	for key, o := range i.overlay.in("") {
		if i.canForget(key, o.revision) {
			i.overlay.delete(key)
		}
	}
	for key, u := range i.unknownWrites.in("") {
		if i.hasPassed(key, u) {
			i.unknownWrites.delete(key)
		}
	}
}
