package selector

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// The field labels that every resource has.
const (
	NameField      = "metadata.name"
	NamespaceField = "metadata.namespace"
)

// A Filter is what a client asks of a server: label and field requirements that
// must all hold. Unlike a Selector it needs no Schema, so it may name fields that
// only the server understands. It is immutable, and its zero value selects everything.
type Filter struct {
	labels  labels.Requirements
	fields  fields.Requirements // a namespace is a requirement on NamespaceField
	nothing bool
}

// NewFilter returns the filter of a request in namespace, or across namespaces if
// that is empty. A nil label or field selector selects everything.
func NewFilter(namespace string, label labels.Selector, field fields.Selector) Filter {
	var f Filter
	if label != nil {
		var selectable bool
		f.labels, selectable = label.Requirements()
		f.nothing = !selectable
	}
	if field != nil {
		f.fields = field.Requirements()
		f.nothing = f.nothing || selectsNothing(field)
	}
	if namespace != "" {
		return f.With(NamespaceField, namespace)
	}
	return f
}

// selectsNothing recognizes fields.Nothing. That has no requirements, so it would look like
// fields.Everything. It is the only selector that is still not empty once every requirement has
// been removed.
func selectsNothing(field fields.Selector) bool {
	rest, err := field.Transform(func(_, _ string) (string, string, error) { return "", "", nil })
	return err != nil || !rest.Empty()
}

// And returns the filter that selects what both f and g do.
func (f Filter) And(g Filter) Filter {
	return Filter{slices.Concat(f.labels, g.labels), slices.Concat(f.fields, g.fields), f.nothing || g.nothing}
}

// With returns f, narrowed to one value of a field.
func (f Filter) With(field, value string) Filter {
	f.fields = append(slices.Clip(f.fields), fields.Requirement{Operator: selection.Equals, Field: field, Value: value})
	return f
}

// WithoutFields returns f without the field requirements that drop picks.
func (f Filter) WithoutFields(drop func(fields.Requirement) bool) Filter {
	f.fields = slices.DeleteFunc(slices.Clone(f.fields), drop)
	return f
}

// Beyond returns f without the requirements that wide already implies. The result is what remains
// to be checked on an object that wide selects.
func (f Filter) Beyond(wide Filter) Filter {
	f.labels = slices.DeleteFunc(slices.Clone(f.labels), func(r labels.Requirement) bool {
		return Covers(wide, Filter{labels: labels.Requirements{r}})
	})
	return f.WithoutFields(func(r fields.Requirement) bool {
		return Covers(wide, Filter{fields: fields.Requirements{r}})
	})
}

// Namespace returns the one namespace that every match is in, or "".
func (f Filter) Namespace() string { return f.requiredValue(NamespaceField) }

// Name returns the one name that every match has, or "".
func (f Filter) Name() string { return f.requiredValue(NameField) }

func (f Filter) requiredValue(field string) string {
	for _, r := range f.fields {
		if r.Field == field && r.Operator != selection.NotEquals {
			return r.Value
		}
	}
	return ""
}

// Unrestricted reports whether f has no requirement.
func (f Filter) Unrestricted() bool { return len(f.labels)+len(f.fields) == 0 && !f.nothing }

// Admits reports whether f might select an object with this namespace and name, whatever its labels
// and other fields.
func (f Filter) Admits(namespace, name string) bool {
	return f.admits(variable{NamespaceField, true}, &namespace) && f.admits(variable{NameField, true}, &name)
}

// LooksBeyondMetadata reports whether f requires anything of a field other than the
// name and the namespace.
func (f Filter) LooksBeyondMetadata() bool {
	return slices.ContainsFunc(f.fields, func(r fields.Requirement) bool {
		return r.Field != NameField && r.Field != NamespaceField
	})
}

// Request returns f as the parts of a request. It cannot express an Impossible filter.
func (f Filter) Request(namespaced bool) (namespace string, label labels.Selector, field fields.Selector) {
	if namespaced {
		namespace = f.Namespace()
	}
	var terms []fields.Selector
	for _, r := range f.fields {
		switch {
		case r.Operator == selection.NotEquals:
			terms = append(terms, fields.OneTermNotEqualSelector(r.Field, r.Value))
		case r.Field != NamespaceField || namespace == "" || r.Value != namespace:
			terms = append(terms, fields.OneTermEqualSelector(r.Field, r.Value))
		}
	}
	return namespace, labels.NewSelector().Add(f.labels...), fields.AndSelectors(terms...)
}

// String describes f to a person.
func (f Filter) String() string {
	switch {
	case f.nothing:
		return "nothing"
	case f.Unrestricted():
		return "everything"
	}
	namespace, label, field := f.Request(true)
	var parts []string
	for _, part := range [][2]string{{"namespace", namespace}, {"labels", label.String()}, {"fields", field.String()}} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+part[1])
		}
	}
	return strings.Join(parts, "; ")
}
