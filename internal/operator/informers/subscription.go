package informers

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// A subscription brings the objects of one term into one selection. It takes the changes of an
// informer, which may be wider than the term, and passes on those that the term matches. The kind's
// lock guards its fields.
type subscription struct {
	selection *Selection
	term      *sharedTerm
	namespace string // the term's, or "" if the term spans namespaces

	source  *informer         // serves it now; nil only until the next plan
	target  *informer         // should serve it; differs from source during a move
	selects func(*entry) bool // applies the term's filter to an entry of source
	// receivedUpTo is the revision that an earlier source had reached. The present source's changes
	// up to there must not bring back an object that has gone. They still apply to members, since
	// the earlier source may have skipped them in a relist.
	receivedUpTo revision
	handover     *handover // nil unless one is under way
	// removedAt has, for objects that were reported deleted while source was behind, a revision at
	// which the term did not match them. It keeps source from bringing such an object back with an
	// older state. pruneLoop drops an entry once source has passed it.
	removedAt map[types.NamespacedName]revision
}

// A subscriptionSet holds subscriptions by namespace, so that a change need not be offered to those
// of other namespaces.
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

// release ends the subscription. The next plan removes the members that only it matched.
func (sub *subscription) release() {
	sub.term.subscribers--
	sub.setSource(nil)
	sub.selection.namespacesToRecheck[sub.namespace] = struct{}{}
}

// accepts reports whether an entry of the source matches the term, and has what the selection's
// form needs.
func (sub *subscription) accepts(e *entry) bool {
	return sub.selects(e) && sub.selection.form.canConvert(e)
}

func (sub *subscription) item(e *entry) Item {
	return Item{sub.selection.form.convert(e, sub.selection.kind.gvk), sub.term.Policy}
}

// receive passes a change of the source on to the selection, as the server would have reported it
// to a watch of just this term.
func (sub *subscription) receive(c change) {
	s := sub.selection
	switch {
	case sub.isRepeat(c):
		return
	case sub.accepts(c.new):
		s.addOrUpdate(sub, c)
	case sub.selects(c.new):
		// The transform failed on the new state. As in client-go, the old state stays.
	case sub.selects(c.old):
		if c.new != nil {
			c.last = c.old
		}
		s.beginRemoval(sub, c)
	}
	// An older change settles nothing. After a handover, the source may have passed the removal
	// while the subscription has yet to replay the changes that lead up to it.
	if removal := s.pendingRemovals[c.key]; removal != nil && removal.revision <= c.revision {
		s.settleRemoval(c.key)
	}
}

// isRepeat reports whether a change is to an object that an earlier source has seen go since.
func (sub *subscription) isRepeat(c change) bool {
	return c.revision <= sub.receivedUpTo && !c.rewound && sub.selection.members.get(c.key) == nil
}

// moveTowards takes the next step in moving the subscription to target. Each plan calls it again.
func (sub *subscription) moveTowards(target *informer) {
	sub.target = target
	switch {
	case sub.source == nil:
		// A new subscription need not wait for target to list if another informer can serve it.
		if interim := sub.term.usableInformer(); interim != nil && !target.usable() {
			target = interim
		}
		sub.attach(target, 0)
	case !sub.term.mayUse(sub.source.term):
		// The cluster no longer allows this user the watch, so it gets nothing more from another's.
		sub.attach(target, 0)
	case sub.source == target:
		sub.cancelHandover()
	case !sub.source.synced:
		// The source has never synced, so there is no history to continue.
		sub.attach(target, 0)
	case !target.usable():
		// Stay with the source until target has synced.
		sub.cancelHandover()
	case sub.source.err != nil:
		// The source is failing, and may never reach the revision that a handover needs.
		sub.attach(target, 0)
	case sub.handover == nil || sub.handover.to != target:
		sub.beginHandover(target)
	case sub.source.progress >= sub.handover.overlap:
		sub.switchTo(target, sub.handover.changes)
	}
}

// attach switches to an informer at once, and takes its present state as a relist would. Unlike a
// handover, that may skip states. receivedUpTo is 0 unless the old source is working: the revisions
// of a failing one may be from before a restore of etcd.
func (sub *subscription) attach(i *informer, receivedUpTo revision) {
	if sub.source != nil {
		sub.selection.namespacesToRecheck[sub.namespace] = struct{}{}
		sub.doubtSkippedWrites(sub.source, i, sub.source.progress+1)
	}
	sub.setSource(i)
	sub.receivedUpTo = receivedUpTo
	sub.replaySource()
	sub.adoptEntries()
}

// replaySource passes on every matching object of the source. The selection ignores the states that
// it has had.
func (sub *subscription) replaySource() {
	for key, e := range sub.source.objects.in(sub.namespace) {
		if c := (change{key: key, new: e, revision: e.revision, initial: true}); sub.accepts(e) && !sub.isRepeat(c) {
			sub.selection.addOrUpdate(sub, c)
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
		sub.selects = i.matcherOf(sub.term)
	}
}

// matcherOf returns a function that applies a term which the informer serves to its entries.
func (i *informer) matcherOf(t *sharedTerm) func(*entry) bool {
	matches, _ := i.kind.matcher(t.Filter.Beyond(i.term.Filter), i.term.form, i.term.Policy)
	return matches
}

// adoptEntries points the members at the source's copies of the same states. Otherwise they would
// keep the objects of a stopped informer in memory.
func (sub *subscription) adoptEntries() {
	for key, m := range sub.selection.members.in(sub.namespace) {
		if e := sub.source.objects.get(key); e != m.entry && sub.accepts(e) && e.metadata.GetResourceVersion() == m.metadata.GetResourceVersion() {
			sub.selection.setMember(sub, key, e)
		}
	}
}
