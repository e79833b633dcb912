package informers

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A Policy says how objects are held. Terms share an informer only if they share a *Policy,
// or the narrower one is wanted in the Ownership form.
type Policy struct {
	Transform   cache.TransformFunc
	NoBookmarks bool
	// Resync is the period of the handlers that set none of their own. Zero means never.
	Resync time.Duration
	// NoDeepCopy is for readers: it comes back with each Item.
	NoDeepCopy bool
}

// A Term is one list and watch that would give a selection part of its objects.
type Term struct {
	Filter selector.Filter
	Policy *Policy
}

// Terms has a list for each scope that a kind may have, which is unknown until it is served.
type Terms struct{ Namespaced, ClusterScoped []Term }

var everything = []Term{{Policy: &Policy{}}}

// Everything selects all the objects of a kind.
var Everything = &Terms{Namespaced: everything, ClusterScoped: everything}

// A demand is a term in a form, shared by all the bindings that want just that.
type demand struct {
	Term
	form      Form
	namespace string // the one that Filter names, or ""

	bindings int
	wider    []*demand // those whose informers could serve this one
	informer *informer // nil unless one is running
}

// demandFor returns the demand that means the same as a term, adding it if need be.
func (k *kind) demandFor(term Term, form Form) *demand {
	added := &demand{Term: term, form: form, namespace: term.Filter.Namespace()}
	added.wider = k.widerThan(added)
	for _, d := range added.wider {
		if d.form == form && d.Policy == term.Policy && selector.Covers(d.Filter, term.Filter) {
			return d
		}
	}
	for _, d := range k.demands {
		if k.serves(added, d) {
			d.wider = append(d.wider, added)
		}
	}
	k.demands = append(k.demands, added)
	k.resyncEvery(term.Policy.Resync)
	k.relocate.Raise()
	return added
}

func (k *kind) widerThan(narrow *demand) []*demand {
	var wider []*demand
	for _, d := range k.demands {
		if d != narrow && k.serves(d, narrow) {
			wider = append(wider, d)
		}
	}
	return wider
}

// serves reports whether wide's informer holds all of narrow's objects, and can tell which they are.
func (k *kind) serves(wide, narrow *demand) bool {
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
func (d *demand) widest() *demand {
	widest := d
	for _, w := range d.wider {
		if w.bindings > 0 && (w.informer == nil || !w.informer.failing()) && (widest == d || slices.Contains(widest.wider, w)) {
			widest = w
		}
	}
	return widest
}

// standIn returns an informer that can serve d at once, or nil.
func (d *demand) standIn() *informer {
	for _, w := range append([]*demand{d}, d.wider...) {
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
		for _, b := range s.bindings {
			widest := b.demand.widest()
			if widest.informer == nil {
				widest.informer = k.startInformer(widest)
			}
			targets[widest.informer] = true
			b.steer(widest.informer)
		}
	}
	for s := range k.selections {
		s.sweep()
		s.noteSync()
	}

	unused := map[*demand]bool{}
	for _, d := range k.demands {
		if i := d.informer; i != nil && !targets[i] && len(i.bindings) == 0 {
			i.stop()
			d.informer = nil
		}
		unused[d] = d.informer == nil && d.bindings == 0
	}
	isUnused := func(d *demand) bool { return unused[d] }
	k.demands = slices.DeleteFunc(k.demands, isUnused)
	for _, d := range k.demands {
		d.wider = slices.DeleteFunc(d.wider, isUnused)
	}
	k.announce()
}
