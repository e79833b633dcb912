package mirror

import (
	"slices"
	"sort"
)

// A Pin counts the old objects that the reader of a snapshot keeps alive: those that were
// current in the snapshot, and that neither the mirror nor its journal has any longer.
//
// An object that several pins keep counts for the oldest of them. So the sizes of all pins
// add up to the memory that they cost.
type Pin struct {
	mirror *Mirror
	rv     uint64

	// Mirror.mu guards these.
	kept []oldObject
	size int64 // of kept
}

// An oldObject was current at the resourceVersions in [from, until).
type oldObject struct {
	from, until uint64
	size        int64
}

// pins are those of one mirror, in the order of their resourceVersions.
type pins []*Pin

// keep counts an object for the oldest pin that has it, if any does.
func (ps pins) keep(o oldObject) {
	i := sort.Search(len(ps), func(i int) bool { return ps[i].rv >= o.from })
	if i < len(ps) && ps[i].rv < o.until {
		ps[i].kept = append(ps[i].kept, o)
		ps[i].size += o.size
	}
}

// Pin starts counting for a reader that holds the snapshot, or objects from it, for longer
// than a moment. It counts every object of the resource, whatever the selector. The pin must
// be released.
func (s *Snapshot) Pin() *Pin {
	m := s.mirror
	p := &Pin{mirror: m, rv: s.RV}
	m.mu.Lock()
	defer m.mu.Unlock()
	ps := m.journal.pins
	m.journal.pins = slices.Insert(ps, sort.Search(len(ps), func(i int) bool { return ps[i].rv > p.rv }), p)
	return p
}

// Size returns the memory that counts for the pin, in bytes.
func (p *Pin) Size() int64 {
	m := p.mirror
	m.mu.RLock()
	defer m.mu.RUnlock()
	if ps := m.journal.pins; m.closed != nil && len(ps) > 0 && ps[0] == p {
		return p.size + m.store.size + m.journal.size // nobody else counts a closed mirror
	}
	return p.size
}

// Release passes the pin's objects on to the next pin that has them. Only the first call has an effect.
func (p *Pin) Release() {
	m := p.mirror
	m.mu.Lock()
	defer m.mu.Unlock()
	if i := slices.Index(m.journal.pins, p); i >= 0 {
		m.journal.pins = slices.Delete(m.journal.pins, i, i+1)
	}
	for _, o := range p.kept {
		m.journal.pins.keep(o)
	}
	p.kept, p.size = nil, 0
}
