package apidocs

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

// Bulk describes the bulk API.
func Bulk() API {
	operations := Resource{
		APIResource: metav1.APIResource{
			Name:         v1alpha1.Resource,
			SingularName: "bulkgetoperation",
			Kind:         v1alpha1.BulkGetOperationKind,
			// The socket is not a standard watch. To list that verb would invite
			// whatever walks discovery to start an informer on it.
			Verbs: []string{"create"},
		},
		Object: reflect.TypeFor[v1alpha1.BulkGetOperation](),
		Result: reflect.TypeFor[v1alpha1.BulkGetResult](),
	}
	version := schema.GroupVersion{Group: v1alpha1.GroupName, Version: v1alpha1.Version}
	return API{Title: "kubefan", Groups: []Group{{GroupVersion: version, Resources: []Resource{operations}}}, Types: bulkTypes}
}

var bulkTypes = map[reflect.Type]Type{
	reflect.TypeFor[v1alpha1.BulkGetOperation](): {
		Description: "BulkGetOperation reads many objects and lists in one request. Nothing is stored: creating one is answered with a BulkGetResult. " +
			"A WebSocket on the same path, with ?watch=1 and the subprotocol " + v1alpha1.JSONProtocol + ", carries many watches.",
		Fields: map[string]string{
			"operations": "Operations are the reads to make. If one is forbidden, the whole request is.",
		},
		Required: []string{"operations"},
	},
	reflect.TypeFor[v1alpha1.GetOperation](): {
		Description: "GetOperation is one get, list or watch. It is authorized, audited and served as the plain request with the same parts.",
		Fields: map[string]string{
			"resource":  "Resource is any served resource, by its plural name. The group of the core resources is empty.",
			"namespace": "Namespace is left out for a cluster-scoped resource, or to read across namespaces.",
			"name":      "Name makes the operation a get, or a watch of one object. Without it the operation is a list, or a watch of many.",
			"node":      "Node makes the operation read from that node's view.",
			"view":      `View makes the operation read from the view with this name: "mine", "namespaces/" and a label selector, or "node/" and a node's name. It cannot be set beside node.`,
			"options":   "Options are those of the plain request. A get uses only resourceVersion.",
		},
		Required: []string{"resource"},
	},
	reflect.TypeFor[v1alpha1.BulkGetResult](): {
		Description: "BulkGetResult is the answer to a BulkGetOperation.",
		Fields: map[string]string{
			"results": "Results has one entry for each operation, in the same order. They are not one snapshot.",
		},
		Required: []string{"results"},
	},
	reflect.TypeFor[v1alpha1.Result](): {
		Description: "Result is the outcome of one operation. It has either an object or a status.",
		Fields: map[string]string{
			"object": "Object is the object or list that was asked for.",
			"status": "Status says why it could not be had.",
		},
	},
}
