package selector

import "iter"

// Attributes are all that a selector can ask about an object.
type Attributes struct {
	Namespace, Name string
	Labels          Labels
	Fields          []string // the values of the schema's Fields, in their order
}

// A slot says where in Attributes a field label's value is. Slots from zero up
// are positions in Fields.
type slot int

const (
	nameSlot slot = -1 - iota
	namespaceSlot
	emptySlot // for a field label that kube-apiserver accepts, but whose value is always empty
)

func (a *Attributes) field(s slot) string {
	switch s {
	case nameSlot:
		return a.Name
	case namespaceSlot:
		return a.Namespace
	case emptySlot:
		return ""
	default:
		return a.Fields[s]
	}
}

// A Term is a key and value under which an object is indexed: one of its labels,
// or a field. A field's key starts with a dot, which no label's key can.
type Term struct{ Key, Value string }

// Terms yields every term of the object with these attributes.
func (s *Schema) Terms(a *Attributes) iter.Seq[Term] {
	return func(yield func(Term) bool) {
		for _, index := range s.indexes {
			if !yield(Term{index.key, a.field(index.slot)}) {
				return
			}
		}
		for _, label := range a.Labels {
			if !yield(label) {
				return
			}
		}
	}
}

// Labels holds an object's labels, each key once, in a fraction of the memory of
// a map. It implements labels.Labels.
type Labels []Term

// Lookup returns the value of a label and whether it is present.
func (l Labels) Lookup(key string) (string, bool) {
	for _, label := range l {
		if label.Key == key {
			return label.Value, true
		}
	}
	return "", false
}

// Has reports whether a label is present.
func (l Labels) Has(key string) bool {
	_, ok := l.Lookup(key)
	return ok
}

// Get returns the value of a label, or "".
func (l Labels) Get(key string) string {
	value, _ := l.Lookup(key)
	return value
}
