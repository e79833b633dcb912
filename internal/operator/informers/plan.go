package informers

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A demand is a term in a form, shared by all the bindings that want just that.
type sharedTerm struct {
	Term
	form      Form
	namespace string // the one that Filter names, or ""

	subscribers int
	wider       []*sharedTerm // those whose informers could serve this one
	informer    *informer     // nil unless one is running
}

// demandFor returns the demand that means the same as a term, adding it if need be.
func (k *kind) sharedTermFor(term Term, form Form) *sharedTerm {
	added := &sharedTerm{Term: term, form: form, namespace: term.Filter.Namespace()}
	added.wider = k.widerThan(added)
	for _, t := range added.wider {
		if t.form == form && t.Policy == term.Policy && selector.Covers(t.Filter, term.Filter) {
			return t
		}
	}
	for _, t := range k.sharedTerms {
		if k.serves(added, t) {
			t.wider = append(t.wider, added)
		}
	}
	k.sharedTerms = append(k.sharedTerms, added)
	k.resyncEvery(term.Policy.Resync)
	k.relocate.Raise()
	return added
}

func (k *kind) widerThan(narrow *sharedTerm) []*sharedTerm {
	var wider []*sharedTerm
	for _, t := range k.sharedTerms {
		if t != narrow && k.serves(t, narrow) {
			wider = append(wider, t)
		}
	}
	return wider
}

// serves reports whether wide's informer holds all of narrow's objects, and can tell which they are.
func (k *kind) serves(wide, narrow *sharedTerm) bool {
	if wide.namespace != "" && wide.namespace != narrow.namespace ||
		!wide.form.Serves(narrow.form) ||
		wide.Policy != narrow.Policy && narrow.form != Ownership ||
		!selector.Covers(narrow.Filter, wide.Filter) {
		return false
	}
	rest := narrow.Filter.Beyond(wide.Filter)
	if wide.form == Ownership || k.pool.options.NewInformer != nil && wide.Policy.Transform != nil {
		// Its entries lack their true labels, and in the second case their true owners.
		return rest.Unrestricted() && (narrow.form != Ownership || wide.form == Ownership)
	}
	_, exact := k.matcher(rest, wide.form, wide.Policy)
	return exact
}

// matcher applies a filter to entries that are held in a form, under a policy.
func (k *kind) matcher(filter selector.Filter, form Form, policy *Policy) (func(*entry) bool, bool) {
	var example runtime.Object
	if form < Metadata && policy.Transform == nil {
		example, _ = form.newObject(k.pool.options.Scheme, k.gvk) // Select has checked it
	}
	matches, exact := k.schema.Matcher(filter, example)
	return func(e *entry) bool { return e != nil && matches(e.metadata, e.object) }, exact
}

// widest returns the demand whose informer should serve d: one that somebody wants for
// itself, that is not failing, and that no other such demand covers.
func (t *sharedTerm) widest() *sharedTerm {
	widest := t
	for _, w := range t.wider {
		if w.subscribers > 0 && (w.informer == nil || !w.informer.failing()) && (widest == t || slices.Contains(widest.wider, w)) {
			widest = w
		}
	}
	return widest
}

// standIn returns an informer that can serve d at once, or nil.
func (t *sharedTerm) usableInformer() *informer {
	for _, w := range append([]*sharedTerm{t}, t.wider...) {
		if w.informer != nil && w.informer.usable() {
			return w.informer
		}
	}
	return nil
}

// plan starts the informers that are needed, steers each binding to its own, and stops
// the rest. It follows every change to a selection's terms or an informer's health.
func (k *kind) plan() {
	targets := map[*informer]bool{}
	for s := range k.selections {
		for _, sub := range s.subscriptions {
			widest := sub.term.widest()
			if widest.informer == nil {
				widest.informer = k.startInformer(widest)
			}
			targets[widest.informer] = true
			sub.moveTowards(widest.informer)
		}
	}
	for s := range k.selections {
		s.recheckMembers()
		s.noteSync()
	}

	unused := map[*sharedTerm]bool{}
	for _, t := range k.sharedTerms {
		if i := t.informer; i != nil && !targets[i] && len(i.subscriptions) == 0 {
			i.stop()
			t.informer = nil
		}
		unused[t] = t.informer == nil && t.subscribers == 0
	}
	isUnused := func(t *sharedTerm) bool { return unused[t] }
	k.sharedTerms = slices.DeleteFunc(k.sharedTerms, isUnused)
	for _, t := range k.sharedTerms {
		t.wider = slices.DeleteFunc(t.wider, isUnused)
	}
	k.wakeWaiters()
}
