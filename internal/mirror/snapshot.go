package mirror

import (
	"iter"
	"slices"
	"strings"

	"github.com/kubefan/kubefan/internal/selector"
	"github.com/kubefan/kubefan/internal/wire"
)

// A Snapshot is what one selector selected at one resourceVersion. It never changes.
type Snapshot struct {
	RV uint64

	selector *selector.Selector
	store    store // exact only for the objects that selector matches
}

// List returns the objects whose keys are not below from, in key order: all of
// them, or the first limit if that is positive.
func (s *Snapshot) List(from string, limit int64) []*wire.Object {
	var items []*wire.Object
	for o := range s.candidates(s.keyRange(from)) {
		if s.selector.Matches(&o.Attributes) {
			if items = append(items, o); int64(len(items)) == limit {
				break
			}
		}
	}
	return items
}

// Remaining returns how many objects follow key in the selector's namespace. It
// counts every match, and may count others if the selector filters.
func (s *Snapshot) Remaining(key string) int {
	keys := s.keyRange(key + "\x00")
	return countFrom(s.store.objects, entry{key: keys.from}, func(e entry) bool { return keys.reaches(e.key) })
}

// A keyRange is the keys that have a prefix and are not below from. It names no
// upper bound, since a key may hold any bytes.
type keyRange struct{ prefix, from string } // prefix <= from

// reaches reports whether a key that is not below r.from is in r.
func (r keyRange) reaches(key string) bool { return strings.HasPrefix(key, r.prefix) }

// keyRange returns the keys that can match and are not below start.
func (s *Snapshot) keyRange(start string) keyRange {
	var prefix string
	if namespace := s.selector.Namespace(); namespace != "" {
		prefix = wire.Key(namespace, "")
	}
	return keyRange{prefix, max(prefix, start)}
}

// candidates yields, in key order, a superset of the matches in r.
func (s *Snapshot) candidates(r keyRange) iter.Seq[*wire.Object] {
	return func(yield func(*wire.Object) bool) {
		switch terms := s.narrowestIndex(r); len(terms) {
		case 0:
			s.store.objects.Ascend(entry{key: r.from}, func(e entry) bool { return r.reaches(e.key) && yield(e.object) })
		case 1:
			s.keysWith(terms[0], r)(func(key string) bool { return yield(s.store.get(key)) })
		default:
			var keys []string
			for _, term := range terms {
				keys = slices.AppendSeq(keys, s.keysWith(term, r))
			}
			slices.Sort(keys)
			for _, key := range keys {
				if !yield(s.store.get(key)) {
					return
				}
			}
		}
	}
}

func (s *Snapshot) keysWith(term selector.Term, r keyRange) iter.Seq[string] {
	return func(yield func(string) bool) {
		s.store.index.Ascend(posting{term, r.from}, func(p posting) bool { return p.term == term && r.reaches(p.key) && yield(p.key) })
	}
}

// narrowestIndex returns the terms that lead to the fewest candidates, or nil.
func (s *Snapshot) narrowestIndex(r keyRange) []selector.Term {
	return cheapest(s.selector.Indexes(), func(term selector.Term) int {
		return countFrom(s.store.index, posting{term, r.from}, func(p posting) bool { return p.term == term && r.reaches(p.key) })
	})
}

// cheapest returns the first of the indexes whose terms cost least in sum, or
// nil if there are none.
func cheapest(indexes [][]selector.Term, cost func(selector.Term) int) []selector.Term {
	if len(indexes) == 1 {
		return indexes[0]
	}
	var best []selector.Term
	var bestSum int
	for _, terms := range indexes {
		sum := 0
		for _, term := range terms {
			sum += cost(term)
		}
		if best == nil || sum < bestSum {
			best, bestSum = terms, sum
		}
	}
	return best
}
