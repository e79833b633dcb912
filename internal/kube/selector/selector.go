// Package selector decides which objects a request is about.
//
// A [Selector] joins a namespace, a label selector and a field selector, for the gateway. It
// matches an object's [Attributes] exactly as kube-apiserver does, and names the index terms
// through which its matches can be found. It cannot be made for a field that the resource's
// [Schema] lacks.
//
// A [Filter] holds the same requirements for a client, and may name any field. [Covers] compares
// filters, and a [Matcher] applies one to decoded objects. Neither is always sure: Covers may say
// no when the answer is yes, and a Matcher skips the fields that it cannot read, so its caller must
// check whether it is exact.
//
// A field label, as in Kubernetes, is the name of a field in a field selector, such as
// spec.nodeName. It has nothing to do with an object's labels.
package selector

import (
	"fmt"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// A Selector is an immutable filter over the objects of one resource.
type Selector struct {
	scope     string // the namespace of the request, or ""
	namespace string // scope, or else the namespace that the field selector requires
	name      string // the name that the field selector requires, or ""
	labels    labels.Requirements
	fields    []fieldRequirement
}

// Everything selects every object of any resource.
var Everything = &Selector{}

type fieldRequirement struct {
	slot  slot
	value string
	equal bool
	index string // the key of the index term that finds its matches, or ""
}

// New returns the selector of a request in namespace, or across namespaces if
// that is empty. A nil label or field selector selects everything. New fails on
// a field label that the schema does not know, and on labels.Nothing and fields.Nothing.
func New(schema *Schema, namespace string, label labels.Selector, field fields.Selector) (*Selector, error) {
	s := &Selector{scope: namespace, namespace: namespace}
	if label != nil {
		var selectable bool
		if s.labels, selectable = label.Requirements(); !selectable {
			return nil, fmt.Errorf("label selector %T cannot be expressed as requirements", label)
		}
	}
	if field == nil {
		return s, nil
	}
	if selectsNothing(field) {
		return nil, fmt.Errorf("field selector %T cannot be expressed as requirements", field)
	}
	for _, r := range field.Requirements() {
		slot, ok := schema.slots[r.Field]
		if !ok {
			return nil, fmt.Errorf("field label not supported: %s", r.Field)
		}
		requirement := fieldRequirement{slot: slot, value: r.Value, equal: r.Operator != selection.NotEquals}
		if requirement.equal {
			requirement.index = schema.indexKey(slot)
			if slot == nameSlot && s.name == "" {
				s.name = r.Value
			}
			if slot == namespaceSlot && s.namespace == "" {
				s.namespace = r.Value
			}
		}
		s.fields = append(s.fields, requirement)
	}
	return s, nil
}

// Matches reports whether s selects the object with these attributes.
func (s *Selector) Matches(a *Attributes) bool {
	if s.scope != "" && s.scope != a.Namespace {
		return false
	}
	for _, r := range s.fields {
		if (a.field(r.slot) == r.value) != r.equal {
			return false
		}
	}
	for i := range s.labels {
		if !s.labels[i].Matches(&a.Labels) {
			return false
		}
	}
	return true
}

// Namespace returns the one namespace that every match is in, or "".
func (s *Selector) Namespace() string { return s.namespace }

// Name returns the one name that every match has, or "".
func (s *Selector) Name() string { return s.name }

// Node returns the one spec.nodeName that every match has, or "".
func (s *Selector) Node() string {
	for _, r := range s.fields {
		if r.index == "."+NodeField {
			return r.value
		}
	}
	return ""
}

// Labels returns the label selector of s, as it is written in a query.
func (s *Selector) Labels() string { return labels.NewSelector().Add(s.labels...).String() }

// Filters reports whether s has any label or field requirement.
func (s *Selector) Filters() bool { return len(s.labels)+len(s.fields) > 0 }

// Cost estimates the work of Matches, in comparisons of strings.
func (s *Selector) Cost() int {
	const perRequirement = 16
	cost := perRequirement * (len(s.labels) + len(s.fields))
	for i := range s.labels {
		cost += len(s.labels[i].ValuesUnsorted())
	}
	return cost
}

// Indexes returns the ways in which an index can find the matches of s. Each is a set of terms, and
// every match has exactly one term of that set, so looking up all the terms of any one set finds
// each match once. There may be no way.
func (s *Selector) Indexes() [][]Term {
	var indexes [][]Term
	for _, r := range s.fields {
		if r.index != "" {
			indexes = append(indexes, []Term{{r.index, r.value}})
		}
	}
	for i := range s.labels {
		r := &s.labels[i]
		if op := r.Operator(); op != selection.Equals && op != selection.DoubleEquals && op != selection.In {
			continue
		}
		var terms []Term
		for _, value := range r.Values().List() {
			terms = append(terms, Term{r.Key(), value})
		}
		indexes = append(indexes, terms)
	}
	return indexes
}
