package informers

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"
)

// A pendingRemoval marks a member that has stopped matching one of its selection's terms.
//
// A server reports an object that leaves a filter just as it reports a deletion. The object may
// have moved into another term, whose informer has yet to say so. It therefore stays a member, and
// handlers are told nothing, until no other term can have matched it at that revision.
type pendingRemoval struct {
	// The member's state was current before earliest, and the object had left the term by revision.
	// The two are usually equal, but a relist does not tell when the object left.
	earliest, revision revision
	last               *entry // its final state, or nil if that is unknown
	// matches has what is known about each term at that revision, from its own watch or from asking
	// the server.
	matches map[*subscription]termMatch
	// fromRecheck says that recheckMembers started the removal. It is then the subscriptions that
	// have changed, and not the object, as far as is known.
	fromRecheck bool
}

// A termMatch says whether a term matched an object at the revision of its pending removal.
type termMatch int

const (
	matchUnknown termMatch = iota
	matched
	notMatched
)

// A removalDecision says what becomes of a member with a pending removal.
type removalDecision int

const (
	undecided removalDecision = iota
	keepMember
	removeMember
)

// beginRemoval handles a change that takes an object out of one subscription's term. It ignores a
// change that is older than the member's state, or than a removal that is already pending.
func (s *Selection) beginRemoval(sub *subscription, c change) {
	m, removal := s.members.get(c.key), s.pendingRemovals[c.key]
	switch {
	case m == nil:
	case removal != nil && removal.revision >= c.revision && !c.rewound:
		if removal.revision == c.revision {
			removal.matches[sub] = notMatched
		}
	case c.revision > m.revision || c.rewound:
		earliest := cmp.Or(c.earliest, c.revision)
		if c.old.revision > m.revision {
			earliest = m.revision // the selection has skipped a state, so the member was outdated before
		}
		s.setPendingRemoval(c.key, &pendingRemoval{
			earliest: earliest,
			revision: c.revision,
			last:     c.last,
			matches:  map[*subscription]termMatch{sub: notMatched},
		})
	}
}

// recheckMembers starts the removal of the members that no subscription has any more, in the
// namespaces whose subscriptions have changed.
func (s *Selection) recheckMembers() {
	for namespace := range s.namespacesToRecheck {
		for key, m := range s.members.in(namespace) {
			if s.pendingRemovals[key] == nil && !s.anySourceHas(key, m) {
				s.setPendingRemoval(key, &pendingRemoval{earliest: m.revision, revision: m.revision, matches: map[*subscription]termMatch{}, fromRecheck: true})
			}
			s.settleRemoval(key)
		}
	}
	clear(s.namespacesToRecheck)
}

// anySourceHas reports whether some subscription has the member's state. An older state does not
// count: when that one leaves its term, beginRemoval will ignore the change as old, and the member
// would stay for ever. Nor does a newer one, which settleRemoval has yet to pass on.
func (s *Selection) anySourceHas(key types.NamespacedName, m *member) bool {
	for sub := range s.subscriptionsIn(key.Namespace) {
		if e := sub.source.objects.get(key); sub.selects(e) && e.revision == m.revision {
			return true
		}
	}
	return false
}

// setPendingRemoval sets a member's pending removal, or clears it if removal is nil.
func (s *Selection) setPendingRemoval(key types.NamespacedName, removal *pendingRemoval) {
	s.kind.removalCount -= len(s.pendingRemovals)
	if removal == nil {
		delete(s.pendingRemovals, key)
	} else {
		s.pendingRemovals[key] = removal
	}
	s.kind.removalCount += len(s.pendingRemovals)
}

// removalPendingSince reports whether any selection has a pending removal of a member whose state
// may have been outdated at a revision.
func (k *kind) removalPendingSince(key types.NamespacedName, at revision) bool {
	if k.removalCount == 0 {
		return false
	}
	for s := range k.selections {
		if removal := s.pendingRemovals[key]; removal != nil && removal.earliest <= at {
			return true
		}
	}
	return false
}

// decideRemoval works out from the informers whether a member stays or goes, and changes nothing.
// reached returns the revision up to which an informer's objects count as complete. If the result
// is undecided and a request to the server could help, askAbout is the subscription whose term to
// ask about.
func (s *Selection) decideRemoval(key types.NamespacedName, removal *pendingRemoval, reached func(*informer) revision) (decision removalDecision, askAbout *subscription) {
	decision = removeMember
	for sub := range s.subscriptionsIn(key.Namespace) {
		match := removal.matches[sub]
		if match == notMatched || !sub.term.Filter.Admits(key.Namespace, key.Name) {
			continue
		}
		i := sub.source
		if i == nil {
			// A plan is under way, and has yet to give this subscription an informer.
			decision = undecided
			continue
		}
		inSource := sub.selects(i.objects.get(key))
		switch {
		case !removal.fromRecheck && !i.usable() && sub.target.refusal() != nil:
			// The server refuses this term, so its informer may never answer. Skip it, so that
			// deletions in the other terms are still reported.
		case !i.usable():
			decision = undecided
		case reached(i) >= removal.revision:
			if inSource {
				return keepMember, nil
			}
		case inSource || match == matched:
			// This informer has the object or is about to get it, so its watch will bring an event.
			decision = undecided
		default:
			decision, askAbout = undecided, sub
		}
	}
	return decision, askAbout
}

// settleRemoval ends a member's pending removal, if it has one and that can be decided. Otherwise
// it may return a subscription to ask the server about, as decideRemoval does.
func (s *Selection) settleRemoval(key types.NamespacedName) (askAbout *subscription) {
	removal := s.pendingRemovals[key]
	if removal == nil {
		return nil
	}
	decision, askAbout := s.decideRemoval(key, removal, func(i *informer) revision { return i.progress })
	switch decision {
	case keepMember:
		s.setPendingRemoval(key, nil)
		// The state that keeps the member may be one that its subscription never passed on, because
		// it is from before receivedUpTo.
		for sub := range s.subscriptionsIn(key.Namespace) {
			if sub.source == nil {
				continue
			}
			if e := sub.source.objects.get(key); sub.accepts(e) && e.revision <= sub.receivedUpTo {
				s.addOrUpdate(sub, change{key: key, new: e, revision: e.revision})
			}
		}
	case removeMember:
		if s.mayBeInRefusedTerm(key, removal) {
			removal.last = nil // so that handlers get a DeletedFinalStateUnknown, and not a deletion
		}
		s.remove(key, removal)
		for sub, match := range removal.matches {
			if match == notMatched && sub.source != nil && sub.source.progress < removal.revision {
				sub.removedAt[key] = removal.revision
			}
		}
	case undecided:
	}
	return askAbout
}

// mayBeInRefusedTerm reports whether a removal was decided without a term that could match the object.
func (s *Selection) mayBeInRefusedTerm(key types.NamespacedName, removal *pendingRemoval) bool {
	for sub := range s.subscriptionsIn(key.Namespace) {
		if sub.source != nil && !sub.source.usable() && removal.matches[sub] != notMatched && sub.term.mayHold(key) {
			return true
		}
	}
	return false
}
