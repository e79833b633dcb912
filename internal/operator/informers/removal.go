package informers

import "k8s.io/apimachinery/pkg/types"

// A departure is a member that one binding has lost. A server reports leaving a filter
// just as it does a deletion, so the member stays until no other binding can have it.
type pendingRemoval struct {
	revision revision
	last     *entry // its final state, or nil
	matches  map[*subscription]termMatch
	// swept says that no change to the object is known: it is the bindings that have changed.
	fromRecheck bool
}

// An answer says whether a binding's term selected an object at its departure.
type termMatch int

const (
	matchUnknown termMatch = iota
	matched
	notMatched
)

type removalDecision int

const (
	undecided removalDecision = iota
	keepMember
	removeMember
)

// leave handles a change that takes an object out of one binding.
func (s *Selection) beginRemoval(sub *subscription, c change) {
	m, removal := s.members.get(c.key), s.pendingRemovals[c.key]
	switch {
	case m == nil:
	case removal != nil && removal.revision >= c.revision && !c.rewound:
		if removal.revision == c.revision {
			removal.matches[sub] = notMatched
		}
	case c.revision > m.revision || c.rewound:
		s.setPendingRemoval(c.key, &pendingRemoval{c.revision, c.last, map[*subscription]termMatch{sub: notMatched}, false})
	}
}

// sweep starts the departure of the members that no binding has any more.
func (s *Selection) recheckMembers() {
	for namespace := range s.namespacesToRecheck {
		for key, m := range s.members.in(namespace) {
			if s.pendingRemovals[key] == nil && !s.anySourceHas(key, m) {
				s.setPendingRemoval(key, &pendingRemoval{revision: m.revision, matches: map[*subscription]termMatch{}, fromRecheck: true})
			}
			s.settleRemoval(key)
		}
	}
	clear(s.namespacesToRecheck)
}

// anyHolds does not count an older state: its end would be no news to the member.
func (s *Selection) anySourceHas(key types.NamespacedName, m *member) bool {
	for sub := range s.subscriptionsIn(key.Namespace) {
		if e := sub.source.objects.get(key); sub.selects(e) && e.revision >= m.revision {
			return true
		}
	}
	return false
}

func (s *Selection) setPendingRemoval(key types.NamespacedName, removal *pendingRemoval) {
	s.kind.removalCount -= len(s.pendingRemovals)
	if removal == nil {
		delete(s.pendingRemovals, key)
	} else {
		s.pendingRemovals[key] = removal
	}
	s.kind.removalCount += len(s.pendingRemovals)
}

// judge decides a departure from what the informers have said. reached gives the revision
// up to which one is believed. If the server could help, ask is the binding to ask about.
func (s *Selection) decideRemoval(key types.NamespacedName, removal *pendingRemoval, reached func(*informer) revision) (decision removalDecision, askAbout *subscription) {
	decision = removeMember
	for sub := range s.subscriptionsIn(key.Namespace) {
		match := removal.matches[sub]
		if match == notMatched || !sub.term.Filter.Admits(key.Namespace, key.Name) {
			continue
		}
		i := sub.source
		if i == nil { // the plan that is under way has yet to come to it
			decision = undecided
			continue
		}
		inSource := sub.selects(i.objects.get(key))
		switch {
		case !removal.fromRecheck && !i.usable() && sub.target.refusal() != nil: // it will not say, and the others must go on
		case !i.usable():
			decision = undecided
		case reached(i) >= removal.revision:
			if inSource {
				return keepMember, nil
			}
		case inSource || match == matched: // it will say
			decision = undecided
		default:
			decision, askAbout = undecided, sub
		}
	}
	return decision, askAbout
}

// settle ends a member's departure, if it has one and that is decided.
func (s *Selection) settleRemoval(key types.NamespacedName) (askAbout *subscription) {
	removal := s.pendingRemovals[key]
	if removal == nil {
		return nil
	}
	decision, askAbout := s.decideRemoval(key, removal, func(i *informer) revision { return i.progress })
	switch decision {
	case keepMember:
		s.setPendingRemoval(key, nil)
	case removeMember:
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
