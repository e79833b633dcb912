package get

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

// A query is what one bulk operation reads: a resource in one namespace or in all, or one named
// object. The queries of a command never overlap, so that each object is printed once.
type query struct {
	v1alpha1.GetOperation
	kind schema.GroupVersionKind
}

func (q query) String() string {
	text := strings.TrimSuffix(q.Resource.Resource+"."+q.Resource.Group, ".")
	if q.Name != "" {
		text += "/" + q.Name
	}
	if q.Namespace != "" {
		text += " in " + q.Namespace
	}
	return text
}

// A filter holds the namespaces and selectors that the flags gave. The selectors apply to
// targets that are whole kinds, and not to named objects.
type filter struct {
	namespaces    []string // with --all-namespaces, it holds only metav1.NamespaceAll
	labelSelector string
	fieldSelector fields.Selector
}

func newFilter(o Options, targets []target) (*filter, error) {
	if _, err := labels.Parse(o.LabelSelector); err != nil {
		return nil, fmt.Errorf("invalid --selector: %w", err)
	}
	fieldSelector, err := fields.ParseSelector(o.FieldSelector)
	if err != nil {
		return nil, fmt.Errorf("invalid --field-selector: %w", err)
	}
	allNamed := !slices.ContainsFunc(targets, func(t target) bool { return t.name == "" })
	if allNamed && (o.LabelSelector != "" || o.FieldSelector != "") {
		return nil, errors.New("a selector narrows kinds, not named objects; leave out the selector or the names")
	}

	f := &filter{labelSelector: o.LabelSelector, fieldSelector: fieldSelector}
	if o.readsAllNamespaces() {
		f.namespaces = []string{metav1.NamespaceAll}
		return f, nil
	}
	for _, namespace := range o.Namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return nil, fmt.Errorf("%q cannot be the name of a namespace", namespace)
		}
		if !slices.Contains(f.namespaces, namespace) {
			f.namespaces = append(f.namespaces, namespace)
		}
	}
	return f, nil
}

// A resolvedTarget is a target whose kind has been looked up.
type resolvedTarget struct {
	*meta.RESTMapping
	name string
}

func (t resolvedTarget) sameResource(other resolvedTarget) bool {
	return t.Resource.GroupResource() == other.Resource.GroupResource()
}

// queries returns what to read, in the order of the targets and then of the namespaces.
func (f *filter) queries(ctx context.Context, kinds *kindResolver, targets []target) ([]query, error) {
	var resolved []resolvedTarget
	for _, target := range targets {
		mappings, err := kinds.lookUp(ctx, target.kind)
		if err != nil {
			return nil, err
		}
		for _, mapping := range mappings {
			next := resolvedTarget{mapping, target.name}
			if !slices.ContainsFunc(resolved, func(t resolvedTarget) bool { return t.sameResource(next) && t.name == next.name }) {
				resolved = append(resolved, next)
			}
		}
	}

	var queries []query
	for _, target := range resolved {
		operation := v1alpha1.GetOperation{Resource: metav1.GroupVersionResource(target.Resource)}
		namespaced := target.Scope.Name() == meta.RESTScopeNameNamespace
		switch {
		case target.name == "":
			operation.Options = f.listOptions(target, resolved)
		case namespaced && f.namespaces[0] == metav1.NamespaceAll:
			// A get needs a namespace, so list the objects of that name instead.
			operation.Options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, target.name).String()
		default:
			operation.Name = target.name
		}
		if !namespaced {
			queries = append(queries, query{operation, target.GroupVersionKind})
			continue
		}
		for _, operation.Namespace = range f.namespaces {
			queries = append(queries, query{operation, target.GroupVersionKind})
		}
	}
	return queries, nil
}

// listOptions returns the selectors for a target that is a whole kind. They exclude the objects
// that another target names, since those have their own queries.
func (f *filter) listOptions(kind resolvedTarget, all []resolvedTarget) metav1.ListOptions {
	var terms []fields.Selector
	if !f.fieldSelector.Empty() {
		terms = append(terms, f.fieldSelector)
	}
	for _, other := range all {
		if other.name != "" && other.sameResource(kind) {
			terms = append(terms, fields.OneTermNotEqualSelector(metav1.ObjectNameField, other.name))
		}
	}
	return metav1.ListOptions{LabelSelector: f.labelSelector, FieldSelector: fields.AndSelectors(terms...).String()}
}
