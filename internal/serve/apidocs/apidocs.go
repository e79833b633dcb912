// Package apidocs serves discovery and OpenAPI for an API that is described by its
// Go types.
//
// Docs are the documents of a server that has that API and no other. An Overlay adds
// the API to the documents of another server. Neither authorizes anybody.
package apidocs

import (
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
)

// The documents that tell of a whole server, rather than of one group.
const (
	rootPath      = "/"
	corePath      = "/api"
	groupsPath    = "/apis"
	openAPIV2Path = "/openapi/v2"
	openAPIV3Path = "/openapi/v3"
)

// An API says what a server serves.
type API struct {
	Title string
	// Groups are in order of priority. The one named "" is the core group.
	Groups []Group
	// Types describes the Go types that are not Kubernetes' own.
	Types map[reflect.Type]Type
	// OtherPaths are served by someone else, such as /version. The root lists them.
	OtherPaths []string
}

// A Group is an API group with one version.
type Group struct {
	schema.GroupVersion
	Resources []Resource
}

// A Resource is a resource, or a subresource such as "pods/log". Of its verbs,
// OpenAPI tells of get, list, watch and create.
type Resource struct {
	metav1.APIResource
	// Object is the Go type of the resource, or nil if it is plain text.
	Object reflect.Type
	// List is the Go type of the answer to a list, and Result of that to a create.
	List, Result reflect.Type
}

// A Type is what OpenAPI says of a Go type beyond its shape.
type Type struct {
	Description string
	// Fields holds descriptions by the fields' names in JSON.
	Fields   map[string]string
	Required []string
}

// Docs are the discovery and OpenAPI documents of one API. They never change.
type Docs struct {
	groups   []Group
	handlers map[string]http.Handler // by path
}

// New returns the documents of an API. An API is written in the source, so one that
// contradicts itself, with a subresource in another scope than its resource, is a panic.
func New(api API) *Docs {
	d := &Docs{groups: api.Groups, handlers: map[string]http.Handler{}}
	d.addDiscovery()
	d.addOpenAPI(api)

	// As kube-apiserver's does, the root leaves out what the OpenAPI index lists.
	listed := slices.DeleteFunc(slices.Collect(maps.Keys(d.handlers)), func(path string) bool {
		return strings.HasPrefix(path, openAPIV3Path+"/")
	})
	root := metav1.RootPaths{Paths: append(listed, api.OtherPaths...)}
	slices.Sort(root.Paths)
	d.handlers[rootPath] = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		responsewriters.WriteRawJSON(http.StatusOK, root, w)
	})
	return d
}

// Handler returns the handler of a GET of the document at a URL path, or nil if
// there is no such document.
func (d *Docs) Handler(path string) http.Handler { return d.handlers[canonical(path)] }

// Owns reports whether a URL path belongs to one of the API's groups, be it a
// document, a resource or nothing at all.
func (d *Docs) Owns(path string) bool {
	path = strings.TrimPrefix(path, openAPIV3Path)
	return slices.ContainsFunc(d.groups, func(g Group) bool {
		rest, ok := strings.CutPrefix(path, g.path())
		return ok && (rest == "" || rest[0] == '/')
	})
}

// canonical removes the slash that may end the path of a discovery document.
func canonical(path string) string {
	if strings.HasPrefix(path, corePath) {
		return strings.TrimSuffix(path, "/")
	}
	return path
}

func (g Group) path() string {
	if g.Group == "" {
		return corePath
	}
	return groupsPath + "/" + g.Group
}

func (g Group) versionPath() string { return g.path() + "/" + g.Version }
