package mirror

import (
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A Snapshot is what one selector selected at one resourceVersion. It never changes.
type Snapshot struct {
	RV uint64

	mirror   *Mirror
	selector *selector.Selector
	store    store // exact only for the objects that selector matches
}

// List returns the objects whose keys are not below from, in key order: all of
// them, or the first limit if that is positive.
func (s *Snapshot) List(from string, limit int64) []*wire.Object {
	var items []*wire.Object
	runs := s.candidates(s.keyRange(from))
	for _, run := range runs {
		items = s.appendMatches(items, run, limit)
	}
	if len(runs) > 1 {
		slices.SortFunc(items, func(a, b *wire.Object) int { return strings.Compare(a.Key, b.Key) })
	}
	if limit > 0 && int64(len(items)) > limit {
		return slices.Clone(items[:limit])
	}
	return items
}

// appendMatches appends the matches among candidates, up to limit if that is positive.
func (s *Snapshot) appendMatches(items []*wire.Object, candidates iter.Seq[*wire.Object], limit int64) []*wire.Object {
	for o := range candidates {
		if s.selector.Matches(&o.Attributes) {
			if items, limit = append(items, o), limit-1; limit == 0 {
				break
			}
		}
	}
	return items
}

// Remaining returns how many objects follow key in the selector's namespace. It
// counts every match, and may count others if the selector filters.
func (s *Snapshot) Remaining(key string) int {
	return count(s.objectsIn(s.keyRange(key+"\x00")), math.MaxInt)
}

func count[T any](items iter.Seq[T], most int) (n int) {
	for range items {
		if n++; n == most {
			break
		}
	}
	return n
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

// candidates returns runs of objects, each in key order, that hold every match in r once.
func (s *Snapshot) candidates(r keyRange) (runs []iter.Seq[*wire.Object]) {
	for _, term := range s.narrowestIndex(r) {
		runs = append(runs, func(yield func(*wire.Object) bool) {
			s.keysWith(term, r)(func(key string) bool { return yield(s.store.get(key)) })
		})
	}
	if runs == nil {
		runs = append(runs, s.objectsIn(r))
	}
	return runs
}

func (s *Snapshot) objectsIn(r keyRange) iter.Seq[*wire.Object] {
	return func(yield func(*wire.Object) bool) {
		s.store.objects.AscendGreaterOrEqual(entry{key: r.from}, func(e entry) bool { return r.reaches(e.key) && yield(e.object) })
	}
}

func (s *Snapshot) keysWith(term selector.Term, r keyRange) iter.Seq[string] {
	return func(yield func(string) bool) {
		s.store.index.AscendGreaterOrEqual(posting{term, r.from}, func(p posting) bool { return p.term == term && r.reaches(p.key) && yield(p.key) })
	}
}

// narrowestIndex returns the terms that lead to the fewest candidates, or nil.
func (s *Snapshot) narrowestIndex(r keyRange) []selector.Term {
	const many = 512 // beyond which it is not worth counting
	return cheapest(s.selector.Indexes(), func(term selector.Term) int { return count(s.keysWith(term, r), many) })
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
