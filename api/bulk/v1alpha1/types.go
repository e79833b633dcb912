// Package v1alpha1 holds the wire types of the bulk API, bulk.k8s.io/v1alpha1:
// many gets in one request, and many watches on one WebSocket.
//
// The types encode as JSON. bulk.proto gives the binary form of the socket's messages.
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Where the API is served.
const (
	GroupName  = "bulk.k8s.io"
	Version    = "v1alpha1"
	APIVersion = GroupName + "/" + Version
	Resource   = "bulkgetoperations"
	// Path takes a POST of a BulkGetOperation, or a WebSocket with ?watch=1.
	Path = "/apis/" + APIVersion + "/" + Resource
)

// AcceptTables is the Accept header of a bulk get or a watch that wants Tables, where the resource has them.
const AcceptTables = "application/json;as=Table;g=meta.k8s.io;v=v1, application/json"

// The kinds of a bulk get's request and answer.
const (
	BulkGetOperationKind = "BulkGetOperation"
	BulkGetResultKind    = "BulkGetResult"
)

// A GetOperation is one get, list or watch. It stands for the plain request with
// the same parts, and is authorized and served as that.
type GetOperation struct {
	Resource  metav1.GroupVersionResource `json:"resource"`
	Namespace string                      `json:"namespace,omitempty"`
	// Name makes the operation a get, or a watch of one object.
	Name string `json:"name,omitempty"`
	// Node makes the operation read from that node's view.
	Node string `json:"node,omitempty"`
	// View makes it read from the view with this name: "mine", "namespaces/" and a label
	// selector, or "node/" and a node's name. It cannot be set beside Node.
	View    string             `json:"view,omitempty"`
	Options metav1.ListOptions `json:"options,omitzero"`
}

// A BulkGetOperation is the body of a bulk get.
type BulkGetOperation struct {
	metav1.TypeMeta `json:",inline"`
	Operations      []GetOperation `json:"operations"`
}

// A BulkGetResult is the answer to a bulk get, with a result for each operation in order.
type BulkGetResult struct {
	metav1.TypeMeta `json:",inline"`
	Results         []Result `json:"results"`
}

// A Result has either the object or list that was asked for, or why it could not be had.
type Result struct {
	Object *runtime.RawExtension `json:"object,omitempty"`
	Status *metav1.Status        `json:"status,omitempty"`
}
