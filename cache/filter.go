package cache

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A Filter says which objects of a kind to watch. The server applies it, unless a wider
// informer is running anyway. The zero value selects everything, so start from [Nothing] to
// build one up with Or.
type Filter struct {
	narrowed     bool // false in the zero value, which has no alternatives and yet selects everything
	alternatives []alternative
	err          error
}

// An alternative is one Where or Or of a filter. It selects the objects that satisfy match in any
// of its namespaces, or in all namespaces if it names none.
type alternative struct {
	namespaces        []string
	match             selector.Filter
	clusterScopedOnly bool // it selects nothing of a namespaced kind
}

// Where returns the filter that selects what a List with these options would. They are
// client.InNamespace, MatchingLabels, HasLabels, MatchingLabelsSelector, MatchingFields and
// MatchingFieldsSelector. Several InNamespace options mean any of those namespaces. Fields are
// those that the server can select by, not the names of indexes.
func Where(options ...client.ListOption) Filter { return Filter{}.with(options) }

// Nothing returns the filter that selects no object, and so opens no watch.
func Nothing() Filter { return Filter{narrowed: true} }

// Or returns a filter that selects what f does, and also what Where(options...) would.
// An object that both select is reported once.
func (f Filter) Or(options ...client.ListOption) Filter {
	f.alternatives = f.all()
	return f.with(options)
}

func (f Filter) all() []alternative {
	if !f.narrowed {
		return []alternative{{}}
	}
	return f.alternatives
}

func (f Filter) with(options []client.ListOption) Filter {
	var added alternative
	for _, option := range options {
		var o client.ListOptions
		option.ApplyToList(&o)
		if _, named := option.(client.InNamespace); named || o.Namespace != "" {
			added.namespaces = append(added.namespaces, o.Namespace)
		}
		added.match = added.match.And(selector.NewFilter("", o.LabelSelector, o.FieldSelector))
		f.err = errors.Join(f.err, checkFilterOption(option, o))
	}
	f.narrowed, f.alternatives = true, append(slices.Clip(f.alternatives), added)
	return f
}

// check returns the error of any invalid option. Where cannot return it, so it is kept until the
// filter is used for a kind.
func (f Filter) check(kind string) error {
	if f.err != nil {
		return fmt.Errorf("the filter on %s: %w", kind, f.err)
	}
	return nil
}

// checkFilterOption refuses the options that make no sense in a filter, and those that would select
// something other than they seem to.
func checkFilterOption(option client.ListOption, o client.ListOptions) error {
	if o.Limit != 0 || o.Continue != "" || o.Raw != nil || o.UnsafeDisableDeepCopy != nil || o.DisableReadYourWritesConsistency {
		return fmt.Errorf("a filter takes namespaces and label and field selectors, not this %T", option)
	}
	var err error
	switch option := option.(type) {
	case client.MatchingLabels:
		// controller-runtime does not validate these, so a comma in a value would start another
		// requirement.
		_, err = labels.ValidatedSelectorFromSet(labels.Set(option))
	case client.HasLabels:
		// controller-runtime silently drops an invalid key, which would widen the filter.
		set := labels.Set{}
		for _, key := range option {
			set[key] = ""
		}
		_, err = labels.ValidatedSelectorFromSet(set)
	}
	return err
}

// filters returns the alternatives, each in one namespace or in all.
func (f Filter) filters(namespaced bool) []selector.Filter {
	var filters []selector.Filter
	for _, a := range f.all() {
		if namespaced && a.clusterScopedOnly {
			continue
		}
		if !namespaced || len(a.namespaces) == 0 {
			filters = append(filters, a.match)
			continue
		}
		for _, namespace := range a.namespaces {
			filters = append(filters, a.match.And(selector.NewFilter(namespace, nil, nil)))
		}
	}
	return filters
}

// String describes the filter to a person.
func (f Filter) String() string {
	if f.err != nil {
		return "invalid: " + f.err.Error()
	}
	var parts []string
	for _, alternative := range f.filters(true) {
		parts = append(parts, alternative.String())
	}
	switch len(parts) {
	case 0:
		return "nothing"
	case 1:
		return parts[0]
	default:
		return "(" + strings.Join(parts, ") or (") + ")"
	}
}
