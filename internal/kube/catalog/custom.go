package catalog

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A definition is the part of a CustomResourceDefinition that decides what is served.
type definition struct {
	Spec struct {
		Group    string `json:"group"`
		Scope    string `json:"scope"`
		Versions []struct {
			Name             string `json:"name"`
			Served           bool   `json:"served"`
			SelectableFields []struct {
				JSONPath string `json:"jsonPath"`
			} `json:"selectableFields"`
		} `json:"versions"`
	} `json:"spec"`
	Status struct {
		AcceptedNames struct {
			Plural   string `json:"plural"`
			Kind     string `json:"kind"`
			ListKind string `json:"listKind"`
		} `json:"acceptedNames"`
		Conditions []metav1.Condition `json:"conditions"`
	} `json:"status"`
}

var customVerbs = []string{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}

// customResources returns the resources that kube-apiserver serves for a CRD. It takes their names
// from the status, since the spec may ask for names that another CRD has.
func customResources(crd *unstructured.Unstructured) ([]*Resource, error) {
	var d definition
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(crd.Object, &d); err != nil {
		return nil, err
	}
	if !isAccepted(d.Status.Conditions) {
		return nil, nil
	}

	names, namespaced := d.Status.AcceptedNames, d.Spec.Scope == "Namespaced"
	var resources []*Resource
	for _, version := range d.Spec.Versions {
		if !version.Served {
			continue
		}
		var paths []string
		for _, field := range version.SelectableFields {
			paths = append(paths, field.JSONPath)
		}
		resources = append(resources, &Resource{
			GroupVersionResource: schema.GroupVersionResource{Group: d.Spec.Group, Version: version.Name, Resource: names.Plural},
			Origin:               Custom,
			Kind:                 names.Kind,
			ListKind:             names.ListKind,
			Namespaced:           namespaced,
			Verbs:                customVerbs,
			Schema:               selector.Custom(namespaced, paths),
			definition:           fmt.Sprint(crd.GetUID(), crd.GetGeneration(), names),
		})
	}
	return resources, nil
}

func isAccepted(conditions []metav1.Condition) bool {
	return slices.ContainsFunc(conditions, func(c metav1.Condition) bool {
		return (c.Type == "NamesAccepted" || c.Type == "Established") && c.Status == metav1.ConditionTrue
	})
}
