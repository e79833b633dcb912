package fake

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	optionsscheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/client-go/kubernetes/scheme"
)

var requestInfos = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// InfoOf reads a request as kube-apiserver does for its authorizer.
func InfoOf(r *http.Request) *request.RequestInfo {
	info, _ := requestInfos.NewRequestInfo(r) // a path that does not parse names no resource
	return info
}

// A query is a parsed get, list or watch.
type query struct {
	internalversion.ListOptions
	encoding
	info         *request.RequestInfo
	kind         schema.GroupVersionKind
	revision     int // zero for the resourceVersions "" and "0"
	metadataOnly bool
}

func parseQuery(r *http.Request) (*query, *apierrors.StatusError) {
	q := &query{info: InfoOf(r), encoding: encodingFor(r), metadataOnly: strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata")}
	version := schema.GroupVersion{Group: q.info.APIGroup, Version: q.info.APIVersion}
	for _, resource := range Discovery()[version] {
		if resource.Name == q.info.Resource {
			q.kind = version.WithKind(resource.Kind)
		}
	}
	if q.kind.Empty() {
		return nil, apierrors.NewNotFound(noResource, r.URL.Path)
	}
	if err := optionsscheme.ParameterCodec.DecodeParameters(r.URL.Query(), metav1.SchemeGroupVersion, &q.ListOptions); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	const watchListEnabled = true
	internalversion.SetListOptionsDefaults(&q.ListOptions, watchListEnabled)
	q.revision, _ = strconv.Atoi(q.ResourceVersion)
	return q, nil
}

func (q *query) matches(o Object) bool {
	if o == nil || q.info.Namespace != "" && q.info.Namespace != o.GetNamespace() || q.info.Name != "" && q.info.Name != o.GetName() {
		return false
	}
	values := fields.Set{"metadata.namespace": o.GetNamespace(), "metadata.name": o.GetName()}
	if pod, ok := o.(*corev1.Pod); ok {
		values["spec.nodeName"] = pod.Spec.NodeName
	}
	return (q.LabelSelector == nil || q.LabelSelector.Matches(labels.Set(o.GetLabels()))) && (q.FieldSelector == nil || q.FieldSelector.Matches(values))
}

// converted returns an object in the form that the query asks for.
func (q *query) converted(o Object) runtime.Object {
	if !q.metadataOnly {
		return o
	}
	partial := meta.AsPartialObjectMetadata(o)
	partial.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("PartialObjectMetadata"))
	return partial
}

// read answers a get, list or watch. A list has one page, whatever its limit, until PageLists is called.
func (s *Server) read(r *http.Request) *http.Response {
	q, err := parseQuery(r)
	if err != nil {
		return respondWithError(err)
	}
	at, skipped := len(s.history), 0
	switch {
	case s.pageSize > 0 && q.Continue != "":
		if _, err := fmt.Sscan(q.Continue, &at, &skipped); err != nil || at < s.compacted {
			return respondWithError(ErrExpired)
		}
	case q.info.Verb == "watch":
		return s.startWatch(r, q)
	case q.revision > at:
		return respondWithError(storage.NewTooLargeResourceVersionError(uint64(q.revision), uint64(at), 1).(*apierrors.StatusError)) //nolint:errorlint // it is not wrapped
	case q.ResourceVersionMatch == metav1.ResourceVersionMatchExact:
		if at = q.revision; at < s.compacted {
			return respondWithError(ErrExpired)
		}
	}

	var items []runtime.Object
	for _, o := range s.selected(q, at) {
		items = append(items, q.converted(o))
	}
	switch items = items[skipped:]; {
	case q.info.Verb == "list" && q.Limit > 0 && s.pageSize > 0 && len(items) > s.pageSize:
		page := q.listOf(items[:s.pageSize], at)
		page.(metav1.ListInterface).SetContinue(fmt.Sprint(at, skipped+s.pageSize))
		return q.respond(page)
	case q.info.Verb == "list":
		return q.respond(q.listOf(items, at))
	case len(items) == 0:
		return respondWithError(apierrors.NewNotFound(corev1.Resource(q.info.Resource), q.info.Name))
	default:
		return q.respond(items[0])
	}
}

func (q *query) listOf(items []runtime.Object, revision int) runtime.Object {
	kind := q.kind.GroupVersion().WithKind(q.kind.Kind + "List")
	list, err := scheme.Scheme.New(kind)
	if q.metadataOnly {
		kind, list = metav1.SchemeGroupVersion.WithKind("PartialObjectMetadataList"), &metav1.PartialObjectMetadataList{}
	}
	check(err)
	check(meta.SetList(list, items))
	list.GetObjectKind().SetGroupVersionKind(kind)
	list.(metav1.ListInterface).SetResourceVersion(strconv.Itoa(revision))
	return list
}
