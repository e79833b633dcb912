package informers

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// A binding feeds one term of a selection from an informer.
type binding struct {
	selection *Selection
	demand    *demand
	namespace string

	source  *informer         // never nil after a plan
	target  *informer         // where it should be; source stands in until that is usable
	selects func(*entry) bool // among the entries of source
	// heard is the revision up to which an earlier source has told everything.
	heard    revision
	handover *handover
	// departed has, of objects that were reported deleted, a revision at which the term did
	// not select them. It is kept while source may still report an older state.
	departed map[types.NamespacedName]revision
}

// A bindingSet holds bindings by their namespace, so that a change finds its own.
type bindingSet map[string]map[*binding]struct{}

func (set bindingSet) add(b *binding) {
	if set[b.namespace] == nil {
		set[b.namespace] = map[*binding]struct{}{}
	}
	set[b.namespace][b] = struct{}{}
}

func (set bindingSet) remove(b *binding) {
	if delete(set[b.namespace], b); len(set[b.namespace]) == 0 {
		delete(set, b.namespace)
	}
}

func (set bindingSet) all() (all []*binding) {
	for _, bindings := range set {
		all = slices.AppendSeq(all, maps.Keys(bindings))
	}
	return all
}

func newBinding(s *Selection, d *demand) *binding {
	d.bindings++
	return &binding{selection: s, demand: d, namespace: d.namespace, departed: map[types.NamespacedName]revision{}}
}

func (b *binding) release() {
	b.demand.bindings--
	b.setSource(nil)
	b.selection.unswept[b.namespace] = struct{}{}
}

// offers reports whether an entry of the source belongs in the selection.
func (b *binding) offers(e *entry) bool { return b.selects(e) && b.selection.form.canView(e) }

func (b *binding) item(e *entry) Item {
	return Item{b.selection.form.view(e, b.selection.kind.gvk), b.demand.Policy}
}

// receive passes a change on, as the server would have if asked for just this term.
func (b *binding) receive(c change) {
	s := b.selection
	switch {
	case c.revision <= b.heard && !c.rewound:
		return
	case b.offers(c.new):
		s.arrive(b, c)
	case b.selects(c.new): // its transform failed, and as in client-go the old state stays
	case b.selects(c.old):
		if c.new != nil {
			c.last = c.old
		}
		s.leave(b, c)
	}
	s.settle(c.key)
}

// steer moves the binding towards an informer, as far as that is possible now.
func (b *binding) steer(target *informer) {
	b.target = target
	switch {
	case b.source == nil:
		if standIn := b.demand.standIn(); standIn != nil && !target.usable() {
			target = standIn
		}
		b.attach(target)
	case b.source == target:
		b.cancelHandover()
	case !b.source.synced:
		b.attach(target)
	case !target.usable():
		b.cancelHandover()
	case b.source.err != nil:
		b.attach(target)
	case b.handover == nil || b.handover.to != target:
		b.beginHandover(target)
	case b.source.progress >= b.handover.overlap:
		b.switchTo(target, b.handover.changes)
	}
}

// attach starts from an informer's present state, as a relist would.
func (b *binding) attach(i *informer) {
	if b.source != nil {
		b.selection.unswept[b.namespace] = struct{}{}
	}
	b.setSource(i)
	b.offerAll()
	b.adoptEntries()
}

// offerAll passes on whatever the source has that is news to the selection.
func (b *binding) offerAll() {
	for key, e := range b.source.objects.in(b.namespace) {
		if b.offers(e) {
			b.selection.arrive(b, change{key: key, new: e, revision: e.revision, initial: true})
		}
	}
}

func (b *binding) setSource(i *informer) {
	b.cancelHandover()
	if b.source != nil {
		b.source.bindings.remove(b)
	}
	if b.source, b.heard = i, 0; i != nil {
		i.bindings.add(b)
		b.selects, _ = i.kind.matcher(b.demand.Filter.Beyond(i.demand.Filter), i.demand.form, i.demand.Policy)
	}
}

// adoptEntries exchanges members for the source's copies of the same states, so that the
// copies of an informer that is about to stop can be freed.
func (b *binding) adoptEntries() {
	for key, m := range b.selection.members.in(b.namespace) {
		if e := b.source.objects.get(key); e != m.entry && b.offers(e) && e.metadata.GetResourceVersion() == m.metadata.GetResourceVersion() {
			b.selection.hold(b, key, e)
		}
	}
}
