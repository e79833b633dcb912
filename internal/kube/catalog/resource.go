package catalog

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// An Origin says who defines a resource.
type Origin int

const (
	// Aggregated resources come from another API server, or from a source that
	// the catalog is not allowed to learn.
	Aggregated Origin = iota
	// BuiltIn resources are compiled into kube-apiserver.
	BuiltIn
	// Custom resources are defined by a CustomResourceDefinition.
	Custom
)

// A Resource is one served version of a resource. It never changes: when its
// definition does, the catalog holds another Resource in its place.
type Resource struct {
	schema.GroupVersionResource
	Origin         Origin
	Kind, ListKind string
	Namespaced     bool
	Verbs          []string
	Schema         *selector.Schema
	// Redefined is when the catalog learned of a custom resource's definition, if that is not its first.
	Redefined time.Time

	// fingerprint changes whenever the same objects might be served differently. The catalog keeps
	// the old Resource while it stays the same.
	fingerprint string
}

// Supports reports whether the resource has all of these verbs.
func (r *Resource) Supports(verbs ...string) bool {
	return !slices.ContainsFunc(verbs, func(verb string) bool { return !slices.Contains(r.Verbs, verb) })
}

// Path returns the URL path of the resource's collection in a namespace, or
// across namespaces if that is empty.
func (r *Resource) Path(namespace string) string {
	path := r.Root()
	if namespace != "" {
		path += "/namespaces/" + namespace
	}
	return path + "/" + r.Resource
}

// Root returns the URL path of the resource's group and version.
func (r *Resource) Root() string {
	if r.Group == "" {
		return "/api/" + r.Version
	}
	return "/apis/" + r.Group + "/" + r.Version
}

// String returns the name by which kubectl knows this version of the resource.
func (r *Resource) String() string {
	return strings.TrimSuffix(r.Resource+"."+r.Version+"."+r.Group, ".")
}
