package informers

import "k8s.io/apimachinery/pkg/types"

// A departure is a member that one binding has lost. A server reports leaving a filter
// just as it does a deletion, so the member stays until no other binding can have it.
type departure struct {
	revision revision
	last     *entry // its final state, or nil
	answers  map[*binding]answer
	// swept says that no change to the object is known: it is the bindings that have changed.
	swept bool
}

// An answer says whether a binding's term selected an object at its departure.
type answer int

const (
	unasked answer = iota
	selected
	notSelected
)

type verdict int

const (
	undecided verdict = iota
	stays
	gone
)

// leave handles a change that takes an object out of one binding.
func (s *Selection) leave(b *binding, c change) {
	m, d := s.members.get(c.key), s.departures[c.key]
	switch {
	case m == nil:
	case d != nil && d.revision >= c.revision && !c.rewound:
		if d.revision == c.revision {
			d.answers[b] = notSelected
		}
	case c.revision > m.revision || c.rewound:
		s.setDeparture(c.key, &departure{c.revision, c.last, map[*binding]answer{b: notSelected}, false})
	}
}

// sweep starts the departure of the members that no binding has any more.
func (s *Selection) sweep() {
	for namespace := range s.unswept {
		for key, m := range s.members.in(namespace) {
			if s.departures[key] == nil && !s.anyHolds(key, m) {
				s.setDeparture(key, &departure{revision: m.revision, answers: map[*binding]answer{}, swept: true})
			}
			s.settle(key)
		}
	}
	clear(s.unswept)
}

// anyHolds does not count an older state: its end would be no news to the member.
func (s *Selection) anyHolds(key types.NamespacedName, m *member) bool {
	for b := range s.bindingsIn(key.Namespace) {
		if e := b.source.objects.get(key); b.selects(e) && e.revision >= m.revision {
			return true
		}
	}
	return false
}

func (s *Selection) setDeparture(key types.NamespacedName, d *departure) {
	s.kind.departures -= len(s.departures)
	if d == nil {
		delete(s.departures, key)
	} else {
		s.departures[key] = d
	}
	s.kind.departures += len(s.departures)
}

// judge decides a departure from what the informers have said. reached gives the revision
// up to which one is believed. If the server could help, ask is the binding to ask about.
func (s *Selection) judge(key types.NamespacedName, d *departure, reached func(*informer) revision) (v verdict, ask *binding) {
	v = gone
	for b := range s.bindingsIn(key.Namespace) {
		answer := d.answers[b]
		if answer == notSelected || !b.demand.Filter.Admits(key.Namespace, key.Name) {
			continue
		}
		i := b.source
		if i == nil { // the plan that is under way has yet to come to it
			v = undecided
			continue
		}
		holds := b.selects(i.objects.get(key))
		switch {
		case !d.swept && !i.usable() && b.target.refusal() != nil: // it will not say, and the others must go on
		case !i.usable():
			v = undecided
		case reached(i) >= d.revision:
			if holds {
				return stays, nil
			}
		case holds || answer == selected: // it will say
			v = undecided
		default:
			v, ask = undecided, b
		}
	}
	return v, ask
}

// settle ends a member's departure, if it has one and that is decided.
func (s *Selection) settle(key types.NamespacedName) (ask *binding) {
	d := s.departures[key]
	if d == nil {
		return nil
	}
	v, ask := s.judge(key, d, func(i *informer) revision { return i.progress })
	switch v {
	case stays:
		s.setDeparture(key, nil)
	case gone:
		s.remove(key, d)
		for b, answer := range d.answers {
			if answer == notSelected && b.source != nil && b.source.progress < d.revision {
				b.departed[key] = d.revision
			}
		}
	case undecided:
	}
	return ask
}
