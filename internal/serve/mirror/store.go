package mirror

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A store is a set of objects and their index, in copy-on-write trees.
type store struct {
	schema  *selector.Schema
	objects *btree.BTree[entry]
	// index refers to objects by key, so that an update which keeps an
	// object's terms does not touch it.
	index *btree.BTree[posting]
	size  int64
}

type entry struct {
	key    string
	object *wire.Object
}

// A posting says that the object with a key carries a term.
type posting struct {
	term selector.Term
	key  string
}

// What an item costs in its tree, in bytes, with the room that nodes keep spare.
const entryOverhead, postingOverhead = 40, 80

func newStore(schema *selector.Schema) store {
	const degree = 16
	return store{
		schema:  schema,
		objects: btree.New(degree, func(a, b entry) bool { return a.key < b.key }),
		index: btree.New(degree, func(a, b posting) bool {
			if a.term == b.term {
				return a.key < b.key
			}
			return cmp.Or(strings.Compare(a.term.Key, b.term.Key), strings.Compare(a.term.Value, b.term.Value)) < 0
		}),
	}
}

// copy returns a store that later changes to s do not affect, in constant time.
// It counts as a write to s.
func (s *store) copy() store {
	return store{schema: s.schema, objects: s.objects.Clone(), index: s.index.Clone(), size: s.size}
}

func (s *store) get(key string) *wire.Object {
	e, _ := s.objects.Get(entry{key: key})
	return e.object
}

// put stores o under key, or removes the key if o is nil.
func (s *store) put(key string, o *wire.Object) {
	var old entry
	if o != nil {
		old, _ = s.objects.ReplaceOrInsert(entry{key, o})
	} else {
		old, _ = s.objects.Delete(entry{key: key})
	}
	before, after := s.terms(old.object), s.terms(o)
	s.size += footprint(o, after) - footprint(old.object, before)
	if slices.Equal(before, after) {
		return
	}
	for _, term := range before {
		s.index.Delete(posting{term, key})
	}
	for _, term := range after {
		s.index.ReplaceOrInsert(posting{term, key})
	}
}

func (s *store) terms(o *wire.Object) []selector.Term {
	if o == nil {
		return nil
	}
	return slices.AppendSeq(make([]selector.Term, 0, len(o.Labels)+2), s.schema.Terms(&o.Attributes))
}

func footprint(o *wire.Object, terms []selector.Term) int64 {
	if o == nil {
		return 0
	}
	return o.Size() + entryOverhead + int64(len(terms))*postingOverhead
}
