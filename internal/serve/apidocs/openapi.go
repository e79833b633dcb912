package apidocs

import (
	"net/http"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kube-openapi/pkg/cached"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/openapiconv"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// kindExtension is how kubectl finds the kind of an operation, and the schema of a kind.
const kindExtension = "x-kubernetes-group-version-kind"

// addOpenAPI adds version 2, which is one document, and version 3, which is an index
// and a document for each group. They take megabytes, so each is made when first asked for.
func (d *Docs) addOpenAPI(api API) {
	v2 := lazily(func() *spec.Swagger { return swagger(api, api.Groups...) })
	handler.NewOpenAPIServiceLazy(v2).RegisterOpenAPIVersionedService(openAPIV2Path, pathHandlers(d.handlers))

	v3 := handler3.NewOpenAPIService()
	d.handlers[openAPIV3Path] = http.HandlerFunc(v3.HandleDiscovery)
	for _, g := range api.Groups {
		v3.UpdateGroupVersionLazy(strings.TrimPrefix(g.versionPath(), "/"),
			lazily(func() *spec3.OpenAPI { return openapiconv.ConvertV2ToV3(swagger(api, g)) }))
		d.handlers[openAPIV3Path+g.versionPath()] = http.HandlerFunc(v3.HandleGroupVersion)
	}
}

func lazily[T any](build func() T) cached.Value[T] {
	return cached.Once(cached.Func(func() (T, string, error) { return build(), "unchanging", nil }))
}

type pathHandlers map[string]http.Handler

func (p pathHandlers) Handle(path string, handler http.Handler) { p[path] = handler }

// swagger returns the OpenAPI v2 document of some of an API's groups.
func swagger(api API, groups ...Group) *spec.Swagger {
	types := schemas{described: api.Types, definitions: spec.Definitions{}}
	paths := map[string]spec.PathItem{}
	for _, g := range groups {
		for _, r := range g.Resources {
			routes{group: g, Resource: r, types: types}.addTo(paths)
		}
	}
	return &spec.Swagger{SwaggerProps: spec.SwaggerProps{
		Swagger:     "2.0",
		Info:        &spec.Info{InfoProps: spec.InfoProps{Title: api.Title, Version: "unversioned"}},
		Paths:       &spec.Paths{Paths: paths},
		Definitions: types.definitions,
	}}
}

// routes describes the URLs of one resource.
type routes struct {
	Resource
	group Group
	types schemas
}

func (r routes) addTo(paths map[string]spec.PathItem) {
	resource, subresource, isSubresource := strings.Cut(r.Name, "/")
	everywhere := r.group.versionPath() + "/" + resource
	collection := everywhere
	if r.Namespaced {
		collection = r.group.versionPath() + "/namespaces/{namespace}/" + resource
	}
	add := func(path string, get, post *spec.Operation) {
		if get != nil || post != nil {
			paths[path] = spec.PathItem{PathItemProps: spec.PathItemProps{Get: get, Post: post, Parameters: pathParameters(path)}}
		}
	}

	if isSubresource {
		add(collection+"/{name}/"+subresource, r.get(subresource), nil)
		return
	}
	add(collection+"/{name}", r.get(""), nil)
	add(collection, r.list(""), r.create())
	if r.Namespaced {
		add(everywhere, r.list("ForAllNamespaces"), nil)
	}
}

func (r routes) get(subresource string) *spec.Operation {
	if !slices.Contains(r.Verbs, "get") {
		return nil
	}
	return r.operation("read", capitalize(subresource), "get", r.Object)
}

func (r routes) list(suffix string) *spec.Operation {
	if !slices.Contains(r.Verbs, "list") {
		return nil
	}
	op := r.operation("list", suffix, "list", r.List)
	options := r.types.object(reflect.TypeFor[metav1.ListOptions]()).Properties
	names := []string{"continue", "fieldSelector", "labelSelector", "limit", "resourceVersion", "resourceVersionMatch", "timeoutSeconds"}
	if slices.Contains(r.Verbs, "watch") {
		names = append(names, "allowWatchBookmarks", "sendInitialEvents", "watch")
	}
	for _, name := range names {
		op.Parameters = append(op.Parameters, spec.Parameter{
			ParamProps:   spec.ParamProps{Name: name, In: "query", Description: options[name].Description},
			SimpleSchema: spec.SimpleSchema{Type: options[name].Type[0]},
		})
	}
	return op
}

func (r routes) create() *spec.Operation {
	if !slices.Contains(r.Verbs, "create") {
		return nil
	}
	op := r.operation("create", "", "post", r.Result)
	op.Consumes = []string{runtime.ContentTypeJSON}
	op.Parameters = []spec.Parameter{{ParamProps: spec.ParamProps{
		Name: "body", In: "body", Required: true, Schema: r.types.kind(r.group.GroupVersion, r.Object),
	}}}
	return op
}

// operation names itself as kube-apiserver's do, as in listCoreV1PodForAllNamespaces.
func (r routes) operation(verb, suffix, action string, answer reflect.Type) *spec.Operation {
	id := verb + "Core"
	if r.group.Group != "" {
		id = verb
		for part := range strings.SplitSeq(strings.TrimSuffix(r.group.Group, ".k8s.io"), ".") {
			id += capitalize(part)
		}
	}
	produces, schema := "text/plain", spec.StringProperty()
	if answer != nil {
		produces, schema = runtime.ContentTypeJSON, r.types.kind(r.group.GroupVersion, answer)
	}

	op := &spec.Operation{OperationProps: spec.OperationProps{
		ID:          id + capitalize(r.group.Version) + r.Kind + suffix,
		Description: verb + " " + r.Name,
		Produces:    []string{produces},
		Responses: &spec.Responses{ResponsesProps: spec.ResponsesProps{StatusCodeResponses: map[int]spec.Response{
			http.StatusOK:           {ResponseProps: spec.ResponseProps{Description: "OK", Schema: schema}},
			http.StatusUnauthorized: {ResponseProps: spec.ResponseProps{Description: "Unauthorized"}},
		}}},
	}}
	op.AddExtension("x-kubernetes-action", action)
	op.AddExtension(kindExtension, metav1.GroupVersionKind(r.group.WithKind(r.Kind)))
	return op
}

func pathParameters(path string) (parameters []spec.Parameter) {
	for _, name := range []string{"namespace", "name"} {
		if strings.Contains(path, "{"+name+"}") {
			parameters = append(parameters, spec.Parameter{
				ParamProps:   spec.ParamProps{Name: name, In: "path", Required: true},
				SimpleSchema: spec.SimpleSchema{Type: "string"},
			})
		}
	}
	return parameters
}

func capitalize(word string) string {
	if word == "" {
		return ""
	}
	return strings.ToUpper(word[:1]) + word[1:]
}
