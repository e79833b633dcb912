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
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

// A subject is what one operation reads: a resource in one namespace or all, or one
// object. No object belongs to two subjects of a run.
type subject struct{ v1alpha1.GetOperation }

func (s subject) String() string {
	text := strings.TrimSuffix(s.Resource.Resource+"."+s.Resource.Group, ".")
	if s.Name != "" {
		text += "/" + s.Name
	}
	if s.Namespace != "" {
		text += " in " + s.Namespace
	}
	return text
}

// A scope says where to look for targets. Its selectors narrow kinds, not named objects.
type scope struct {
	namespaces    []string // for all of them, only NamespaceAll
	labelSelector string
	fieldSelector fields.Selector
}

func newScope(o Options, targets []target) (*scope, error) {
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

	s := &scope{labelSelector: o.LabelSelector, fieldSelector: fieldSelector}
	if o.AllNamespaces {
		s.namespaces = []string{metav1.NamespaceAll}
		return s, nil
	}
	for _, namespace := range o.Namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return nil, fmt.Errorf("%q cannot be the name of a namespace", namespace)
		}
		if !slices.Contains(s.namespaces, namespace) {
			s.namespaces = append(s.namespaces, namespace)
		}
	}
	return s, nil
}

// A selection is a target whose kind has been looked up.
type selection struct {
	*meta.RESTMapping
	name string
}

func (s selection) sameResource(other selection) bool {
	return s.Resource.GroupResource() == other.Resource.GroupResource()
}

// subjects returns what to read, by target and then by namespace.
func (s *scope) subjects(ctx context.Context, kinds *kinds, targets []target) ([]subject, error) {
	var selections []selection
	for _, target := range targets {
		mappings, err := kinds.lookUp(ctx, target.kind)
		if err != nil {
			return nil, err
		}
		for _, mapping := range mappings {
			next := selection{mapping, target.name}
			if !slices.ContainsFunc(selections, func(s selection) bool { return s.sameResource(next) && s.name == next.name }) {
				selections = append(selections, next)
			}
		}
	}

	var subjects []subject
	for _, selection := range selections {
		operation := v1alpha1.GetOperation{Resource: metav1.GroupVersionResource(selection.Resource)}
		namespaced := selection.Scope.Name() == meta.RESTScopeNameNamespace
		switch {
		case selection.name == "":
			operation.Options = s.listOptions(selection, selections)
		case namespaced && s.namespaces[0] == metav1.NamespaceAll:
			operation.Options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, selection.name).String()
		default:
			operation.Name = selection.name
		}
		if !namespaced {
			subjects = append(subjects, subject{operation})
			continue
		}
		for _, operation.Namespace = range s.namespaces {
			subjects = append(subjects, subject{operation})
		}
	}
	return subjects, nil
}

// listOptions selects a kind's objects, less those that are also asked for by name.
func (s *scope) listOptions(kind selection, all []selection) metav1.ListOptions {
	var terms []fields.Selector
	if !s.fieldSelector.Empty() {
		terms = append(terms, s.fieldSelector)
	}
	for _, other := range all {
		if other.name != "" && other.sameResource(kind) {
			terms = append(terms, fields.OneTermNotEqualSelector(metav1.ObjectNameField, other.name))
		}
	}
	return metav1.ListOptions{LabelSelector: s.labelSelector, FieldSelector: fields.AndSelectors(terms...).String()}
}
