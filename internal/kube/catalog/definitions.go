package catalog

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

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
	var redefined time.Time
	if crd.GetGeneration() > 1 {
		redefined = time.Now()
	}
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
			Redefined:            redefined,
			Schema:               selector.Custom(namespaced, paths),
			fingerprint:          fmt.Sprint(crd.GetUID(), crd.GetGeneration(), names),
		})
	}
	return resources, nil
}

func isAccepted(conditions []metav1.Condition) bool {
	return slices.ContainsFunc(conditions, func(c metav1.Condition) bool {
		return (c.Type == "NamesAccepted" || c.Type == "Established") && c.Status == metav1.ConditionTrue
	})
}

func (c *Catalog) setDefinition(crd *unstructured.Unstructured) error {
	resources, err := customResources(crd)
	c.setCustom(crd.GetName(), resources, definitionAbsence(crd, resources))
	c.setVersion(Definitions, crd.GetName(), crd.GetResourceVersion())
	return err
}

func (c *Catalog) deleteDefinition(name cache.ObjectName) {
	c.setCustom(name.Name, nil, nil)
	c.setVersion(Definitions, name.Name, "")
}

// setCustom sets a definition's resources and its absence under one lock. Otherwise a reader could
// find neither, and conclude that the definition has no objects.
func (c *Catalog) setCustom(name string, resources []*Resource, absence *Absence) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.putAbsence(registration{Definitions, name}, absence)
	c.readsDefinitions = true
	if slices.EqualFunc(c.custom[name], resources, func(a, b *Resource) bool { return a.fingerprint == b.fingerprint }) {
		return
	}
	for _, old := range c.custom[name] {
		// Discovery may have recorded the same resource as aggregated. Drop that record too, or it
		// would take the definition's place.
		if c.lookup(old.GroupVersionResource) == old {
			delete(c.discovered, old.GroupVersionResource)
		}
	}
	if c.custom[name] = resources; resources == nil {
		delete(c.custom, name)
	}
	c.announce()
}
