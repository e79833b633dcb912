package informers

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A sharedTerm is a term in one form. All the subscriptions that ask for the same objects, in the
// same form and with the same policy and identity, point to one sharedTerm. It has an
// informer of its own only while no wider term's informer can serve it.
type sharedTerm struct {
	Term
	form            Form
	clients         *clients // of its identity
	number          int      // orders the kind's terms by age
	namespace, name string   // those that Filter requires, or ""

	subscribers int           // how many subscriptions point to it
	wider       []*sharedTerm // the terms whose informers could serve this one
	informer    *informer     // nil unless one is running

	allowed    bool   // the cluster has lately said that its identity may list and watch it
	stopReview func() // nil unless a reviewLoop is running
	reviews    int    // how many of those have been stopped, so that a late answer is ignored
}

// sharedTermFor returns the sharedTerm that is equivalent to a term, and adds one if there is none.
func (k *kind) sharedTermFor(term Term, form Form, clients *clients) *sharedTerm {
	k.termCount++
	added := &sharedTerm{Term: term, form: form, clients: clients, number: k.termCount, namespace: term.Filter.Namespace(), name: term.Filter.Name()}
	added.wider = k.widerThan(added)
	for _, t := range added.wider {
		if t.form == form && t.clients == clients && t.Policy == term.Policy && selector.Covers(t.Filter, term.Filter) {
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

// serves reports whether an informer of wide could serve narrow. It must have all of narrow's
// objects, in a form and under a policy that suit narrow, and must keep enough of each object to
// apply the rest of narrow's filter in memory.
func (k *kind) serves(wide, narrow *sharedTerm) bool {
	if wide.namespace != "" && wide.namespace != narrow.namespace ||
		wide.name != "" && wide.name != narrow.name ||
		!wide.form.Serves(narrow.form) ||
		wide.Policy != narrow.Policy && narrow.form != Ownership ||
		!selector.Covers(narrow.Filter, wide.Filter) {
		return false
	}
	if wide.clients != narrow.clients && wide.number > narrow.number && wide.form == narrow.form && selector.Covers(wide.Filter, narrow.Filter) {
		return false // two identities want the same objects, and the older term serves both
	}
	rest := narrow.Filter.Beyond(wide.Filter)
	if wide.form == Ownership || k.pool.options.NewInformer != nil && wide.Policy.Transform != nil {
		// The Ownership form drops labels, and a custom informer applies the transform before we
		// see the object. Neither kind of entry can be filtered any further. In the second case the
		// owner references may have been changed too.
		return rest.Unrestricted() && (narrow.form != Ownership || wide.form == Ownership)
	}
	_, exact := k.matcher(rest, wide.form, wide.Policy)
	return exact
}

// matcher returns a function that applies a filter to the entries of an informer with this form and
// policy. It also reports whether the result is exact: fields outside the metadata can be read only
// from whole objects that no transform has changed.
func (k *kind) matcher(filter selector.Filter, form Form, policy *Policy) (func(*entry) bool, bool) {
	var example runtime.Object
	if form < Metadata && policy.Transform == nil {
		example, _ = form.newObject(k.pool.options.Scheme, k.gvk) // Select has checked it
	}
	matches, exact := k.schema.Matcher(filter, example)
	return func(e *entry) bool { return e != nil && matches(e.metadata, e.object) }, exact
}

// widest returns the term whose informer should serve t, which may be t itself. It picks the widest
// among those that have subscribers of their own and whose informer is not failing.
func (t *sharedTerm) widest() *sharedTerm {
	widest := t
	for _, w := range t.wider {
		if w.subscribers > 0 && t.mayUse(w) && (w.informer == nil || !w.informer.failing()) && (widest == t || slices.Contains(widest.wider, w)) {
			widest = w
		}
	}
	return widest
}

// usableInformer returns an informer that has synced and could serve t right now, or nil.
func (t *sharedTerm) usableInformer() *informer {
	for _, w := range append([]*sharedTerm{t}, t.wider...) {
		if w.informer != nil && w.informer.usable() && t.mayUse(w) {
			return w.informer
		}
	}
	return nil
}

// plan starts the informers that are needed, moves each subscription towards the one that should
// serve it, and stops the informers that are left unused. It is called, under the lock, after every
// change to a selection's terms or to an informer's health.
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
		if unused[t] = t.informer == nil && t.subscribers == 0; unused[t] {
			k.updateReview(t)
		}
	}
	isUnused := func(t *sharedTerm) bool { return unused[t] }
	k.sharedTerms = slices.DeleteFunc(k.sharedTerms, isUnused)
	for _, t := range k.sharedTerms {
		t.wider = slices.DeleteFunc(t.wider, isUnused)
		k.updateReview(t)
	}
	k.wakeWaiters()
}
