package catalog

import (
	"cmp"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Cause says why something that is registered is not served.
type Cause int

const (
	// NotEstablished is a definition that kube-apiserver has yet to accept.
	NotEstablished Cause = iota
	// NameConflict is a new definition that asks for a name which another definition has.
	NameConflict
	// NoServedVersion is a definition with every version turned off.
	NoServedVersion
	// Unavailable is an APIService whose server kube-apiserver cannot reach.
	Unavailable
)

// An Absence describes a CustomResourceDefinition or an APIService that exists, but of which
// nothing is served.
type Absence struct {
	// Name is that of the definition or the APIService.
	Name    string
	Cause   Cause
	Message string

	gap *Gap // set if objects may be stored although they cannot be read
}

// A registration identifies a definition or an APIService.
type registration struct {
	of   schema.GroupVersionResource // Definitions or APIServices
	name string
}

// Absences returns the definitions and APIServices of which nothing is served, in no order.
func (c *Catalog) Absences() []Absence {
	c.mu.RLock()
	defer c.mu.RUnlock()
	absences := make([]Absence, 0, len(c.absent))
	for _, absence := range c.absent {
		absences = append(absences, *absence)
	}
	return absences
}

// setAbsence records why a definition or an APIService is not served. nil removes the record.
func (c *Catalog) setAbsence(of schema.GroupVersionResource, name string, absence *Absence) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.putAbsence(registration{of, name}, absence)
}

func (c *Catalog) putAbsence(key registration, absence *Absence) {
	if c.absent == nil {
		c.absent = map[registration]*Absence{}
	}
	if c.absent[key] = absence; absence == nil {
		delete(c.absent, key)
	}
}

// definitionAbsence says why a definition gives no resources, or returns nil if it gives some.
func definitionAbsence(crd *unstructured.Unstructured, resources []*Resource) *Absence {
	conditions := conditionsOf(crd)
	switch names := meta.FindStatusCondition(conditions, "NamesAccepted"); {
	case len(resources) > 0:
		return nil
	case isAccepted(conditions):
		const message = "no version of its definition has served: true"
		kind, _, _ := unstructured.NestedString(crd.Object, "status", "acceptedNames", "kind")
		scope, _, _ := unstructured.NestedString(crd.Object, "spec", "scope")
		return &Absence{Name: crd.GetName(), Cause: NoServedVersion, Message: message, gap: &Gap{
			GroupResource: schema.ParseGroupResource(crd.GetName()), Kind: kind, ClusterScoped: scope == "Cluster", Reason: message,
		}}
	case names != nil && names.Status == metav1.ConditionFalse:
		return &Absence{Name: crd.GetName(), Cause: NameConflict, Message: cmp.Or(names.Message, names.Reason)}
	default:
		return &Absence{Name: crd.GetName(), Cause: NotEstablished, Message: "kube-apiserver has yet to accept its definition"}
	}
}

func serviceAbsence(service *unstructured.Unstructured) *Absence {
	available := meta.FindStatusCondition(conditionsOf(service), "Available")
	if available == nil || available.Status != metav1.ConditionFalse {
		return nil
	}
	return &Absence{Name: service.GetName(), Cause: Unavailable, Message: cmp.Or(available.Message, available.Reason)}
}

func conditionsOf(object *unstructured.Unstructured) []metav1.Condition {
	var content struct {
		Status struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &content) != nil {
		return nil
	}
	return content.Status.Conditions
}
