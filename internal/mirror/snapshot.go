package mirror

import (
	"iter"
	"slices"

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
	from, to := s.keyRange(key + "\x00")
	return countBetween(s.store.objects, entry{key: from}, entry{key: to})
}

// keyRange returns the keys [from, to) that can match and are not below start.
func (s *Snapshot) keyRange(start string) (from, to string) {
	const aboveAll = "\xff" // keys are UTF-8
	var prefix string
	if namespace := s.selector.Namespace(); namespace != "" {
		prefix = wire.Key(namespace, "")
	}
	return max(prefix, start), prefix + aboveAll
}

// candidates yields, in key order, a superset of the matches in [from, to).
func (s *Snapshot) candidates(from, to string) iter.Seq[*wire.Object] {
	return func(yield func(*wire.Object) bool) {
		switch terms := s.narrowestIndex(from, to); len(terms) {
		case 0:
			s.store.objects.Ascend(entry{key: from}, func(e entry) bool { return e.key < to && yield(e.object) })
		case 1:
			s.keysWith(terms[0], from, to)(func(key string) bool { return yield(s.store.get(key)) })
		default:
			var keys []string
			for _, term := range terms {
				keys = slices.AppendSeq(keys, s.keysWith(term, from, to))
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

func (s *Snapshot) keysWith(term selector.Term, from, to string) iter.Seq[string] {
	return func(yield func(string) bool) {
		s.store.index.Ascend(posting{term, from}, func(p posting) bool { return p.term == term && p.key < to && yield(p.key) })
	}
}

// narrowestIndex returns the terms that lead to the fewest candidates, or nil.
func (s *Snapshot) narrowestIndex(from, to string) []selector.Term {
	return cheapest(s.selector.Indexes(), func(term selector.Term) int {
		return countBetween(s.store.index, posting{term, from}, posting{term, to})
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
