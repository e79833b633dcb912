package informers

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// A binding feeds one term of a selection from an informer.
type subscription struct {
	selection *Selection
	term      *sharedTerm
	namespace string

	source  *informer         // never nil after a plan
	target  *informer         // where it should be; source stands in until that is usable
	selects func(*entry) bool // among the entries of source
	// heard is the revision up to which an earlier source has told everything.
	receivedUpTo revision
	handover     *handover
	// departed has, of objects that were reported deleted, a revision at which the term did
	// not select them. It is kept while source may still report an older state.
	removedAt map[types.NamespacedName]revision
}

// A bindingSet holds bindings by their namespace, so that a change finds its own.
type subscriptionSet map[string]map[*subscription]struct{}

func (set subscriptionSet) add(sub *subscription) {
	if set[sub.namespace] == nil {
		set[sub.namespace] = map[*subscription]struct{}{}
	}
	set[sub.namespace][sub] = struct{}{}
}

func (set subscriptionSet) remove(sub *subscription) {
	if delete(set[sub.namespace], sub); len(set[sub.namespace]) == 0 {
		delete(set, sub.namespace)
	}
}

func (set subscriptionSet) all() (all []*subscription) {
	for _, subscriptions := range set {
		all = slices.AppendSeq(all, maps.Keys(subscriptions))
	}
	return all
}

func newSubscription(s *Selection, t *sharedTerm) *subscription {
	t.subscribers++
	return &subscription{selection: s, term: t, namespace: t.namespace, removedAt: map[types.NamespacedName]revision{}}
}

func (sub *subscription) release() {
	sub.term.subscribers--
	sub.setSource(nil)
	sub.selection.namespacesToRecheck[sub.namespace] = struct{}{}
}

// offers reports whether an entry of the source belongs in the selection.
func (sub *subscription) accepts(e *entry) bool {
	return sub.selects(e) && sub.selection.form.canConvert(e)
}

func (sub *subscription) item(e *entry) Item {
	return Item{sub.selection.form.convert(e, sub.selection.kind.gvk), sub.term.Policy}
}

// receive passes a change on, as the server would have if asked for just this term.
func (sub *subscription) receive(c change) {
	s := sub.selection
	switch {
	case c.revision <= sub.receivedUpTo && !c.rewound:
		return
	case sub.accepts(c.new):
		s.addOrUpdate(sub, c)
	case sub.selects(c.new): // its transform failed, and as in client-go the old state stays
	case sub.selects(c.old):
		if c.new != nil {
			c.last = c.old
		}
		s.beginRemoval(sub, c)
	}
	s.settleRemoval(c.key)
}

// steer moves the binding towards an informer, as far as that is possible now.
func (sub *subscription) moveTowards(target *informer) {
	sub.target = target
	switch {
	case sub.source == nil:
		if interim := sub.term.usableInformer(); interim != nil && !target.usable() {
			target = interim
		}
		sub.attach(target)
	case sub.source == target:
		sub.cancelHandover()
	case !sub.source.synced:
		sub.attach(target)
	case !target.usable():
		sub.cancelHandover()
	case sub.source.err != nil:
		sub.attach(target)
	case sub.handover == nil || sub.handover.to != target:
		sub.beginHandover(target)
	case sub.source.progress >= sub.handover.overlap:
		sub.switchTo(target, sub.handover.changes)
	}
}

// attach starts from an informer's present state, as a relist would.
func (sub *subscription) attach(i *informer) {
	if sub.source != nil {
		sub.selection.namespacesToRecheck[sub.namespace] = struct{}{}
	}
	sub.setSource(i)
	sub.replaySource()
	sub.adoptEntries()
}

// offerAll passes on whatever the source has that is news to the selection.
func (sub *subscription) replaySource() {
	for key, e := range sub.source.objects.in(sub.namespace) {
		if sub.accepts(e) {
			sub.selection.addOrUpdate(sub, change{key: key, new: e, revision: e.revision, initial: true})
		}
	}
}

func (sub *subscription) setSource(i *informer) {
	sub.cancelHandover()
	if sub.source != nil {
		sub.source.subscriptions.remove(sub)
	}
	if sub.source, sub.receivedUpTo = i, 0; i != nil {
		i.subscriptions.add(sub)
		sub.selects, _ = i.kind.matcher(sub.term.Filter.Beyond(i.term.Filter), i.term.form, i.term.Policy)
	}
}

// adoptEntries exchanges members for the source's copies of the same states, so that the
// copies of an informer that is about to stop can be freed.
func (sub *subscription) adoptEntries() {
	for key, m := range sub.selection.members.in(sub.namespace) {
		if e := sub.source.objects.get(key); e != m.entry && sub.accepts(e) && e.metadata.GetResourceVersion() == m.metadata.GetResourceVersion() {
			sub.selection.setMember(sub, key, e)
		}
	}
}
