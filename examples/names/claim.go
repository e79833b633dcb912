package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// namesAccepted is the condition that says whether a claim has all that it asks for.
const namesAccepted = "NamesAccepted"

// A NameClaim asks for names that no other claim in its group has. crd.yaml is its schema.
type NameClaim struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   NameClaimSpec   `json:"spec"`
	Status NameClaimStatus `json:"status,omitzero"`
}

// NameClaimSpec is what a claim asks for.
type NameClaimSpec struct {
	Group string `json:"group"`
	Names Names  `json:"names"`
}

// NameClaimStatus is what a claim has been given.
type NameClaimStatus struct {
	AcceptedNames Names              `json:"acceptedNames,omitzero"`
	Conditions    []metav1.Condition `json:"conditions,omitempty"`
}

// Names are the names of one claim. Each group has two separate pools of names: Plural, Singular
// and ShortNames share the pool of resources, and Kind and ListKind share the pool of kinds.
type Names struct {
	Plural     string   `json:"plural,omitempty"`
	Singular   string   `json:"singular,omitempty"`
	ShortNames []string `json:"shortNames,omitempty"`
	Kind       string   `json:"kind,omitempty"`
	ListKind   string   `json:"listKind,omitempty"`
}

// NameClaimList is a list of claims.
type NameClaimList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []NameClaim `json:"items"`
}

func newScheme() *runtime.Scheme {
	version := schema.GroupVersion{Group: "examples.kubefan.io", Version: "v1"}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(version, &NameClaim{}, &NameClaimList{})
	metav1.AddToGroupVersion(scheme, version)
	return scheme
}

// DeepCopy returns a claim that shares nothing with c.
func (c *NameClaim) DeepCopy() *NameClaim {
	out := *c
	out.ObjectMeta = *c.ObjectMeta.DeepCopy()
	out.Spec.Names.ShortNames = slices.Clone(c.Spec.Names.ShortNames)
	out.Status.AcceptedNames.ShortNames = slices.Clone(c.Status.AcceptedNames.ShortNames)
	out.Status.Conditions = slices.Clone(c.Status.Conditions)
	return &out
}

// DeepCopyObject implements runtime.Object.
func (c *NameClaim) DeepCopyObject() runtime.Object { return c.DeepCopy() }

// DeepCopyObject implements runtime.Object.
func (l *NameClaimList) DeepCopyObject() runtime.Object {
	out := &NameClaimList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy(), Items: make([]NameClaim, len(l.Items))}
	for i := range l.Items {
		out.Items[i] = *l.Items[i].DeepCopy()
	}
	return out
}
