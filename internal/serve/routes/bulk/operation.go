package bulk

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/kube/viewpath"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// A bulkRequest makes the plain requests that the operations of one bulk request stand for.
type bulkRequest struct {
	*reads.Request
	api      *API
	response *routes.Response
	// ctx ends with the request but lacks its values, so that each operation has
	// an audit event of its own.
	ctx context.Context
}

func (a *API) newBulkRequest(w *routes.Response, r *reads.Request) (bulkRequest, context.CancelFunc) {
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), klog.FromContext(r.Context())))
	context.AfterFunc(r.Context(), cancel)
	return bulkRequest{r, a, w, ctx}, cancel
}

// plain returns the request for an operation. The number sets its audit ID apart.
func (b bulkRequest) plain(op *v1alpha1.GetOperation, watch bool, accept string, number int64, arrived time.Time) (*reads.Request, error) {
	u, verb, err := operationURL(op, watch)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	// On a view's own route, an operation that names no view is in that one.
	in, uri := b.View, u.RequestURI()
	switch {
	case op.Node != "" && op.View != "":
		err = apierrors.NewBadRequest("an operation takes node or view, and not both")
	case op.Node != "":
		in, err = b.api.ViewNamed(viewpath.Node + op.Node)
	case op.View != "":
		in, err = b.api.ViewNamed(op.View)
	}
	if err != nil {
		return nil, err
	}
	if in != nil {
		uri = (&url.URL{Path: in.Root()}).EscapedPath() + uri
	}
	r := (&http.Request{Method: http.MethodGet, URL: u, RequestURI: uri, RemoteAddr: b.RemoteAddr, Header: http.Header{
		"Accept":             {accept},
		"User-Agent":         b.Header["User-Agent"],
		"X-Forwarded-For":    b.Header["X-Forwarded-For"],
		routes.AuditIDHeader: {b.Header.Get(routes.AuditIDHeader) + "-" + strconv.FormatInt(number, 10)},
	}}).WithContext(b.ctx)
	if err := routes.CheckSize(r); err != nil {
		return nil, err
	}

	// A resource called "watch" or "status", say, would read as another kind of request.
	info, err := reads.InfoOf(r)
	if err != nil || info.Verb != verb || info.Resource != op.Resource.Resource || info.Subresource != "" {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("%q cannot be the name of a resource", op.Resource.Resource))
	}
	return &reads.Request{Request: r, Caller: b.Caller, Info: info, View: in, Arrived: arrived, Memory: b.Memory}, nil
}

func operationURL(op *v1alpha1.GetOperation, watch bool) (u *url.URL, verb string, err error) {
	resource := op.Resource
	switch {
	case resource.Version == "" || resource.Resource == "":
		return nil, "", errors.New("resource.version and resource.resource are required")
	case op.Options.Watch && !watch:
		return nil, "", errors.New("options.watch cannot be set in a bulk get")
	}
	for _, segment := range []string{resource.Group, resource.Version, resource.Resource, op.Namespace, op.Name} {
		if problems := content.IsPathSegmentName(segment); len(problems) > 0 {
			return nil, "", fmt.Errorf("%q %s", segment, problems[0])
		}
	}

	root, namespace := "/apis", ""
	if resource.Group == "" {
		root = "/api"
	}
	if op.Namespace != "" {
		namespace = "namespaces/" + op.Namespace
	}
	u = &url.URL{Path: path.Join(root, resource.Group, resource.Version, namespace, resource.Resource)}

	options, verb := op.Options, "list"
	switch {
	case watch:
		options.Watch, verb = true, "watch"
		if op.Name != "" {
			options.FieldSelector = strings.TrimSuffix(fields.OneTermEqualSelector("metadata.name", op.Name).String()+","+options.FieldSelector, ",")
		}
	case op.Name != "":
		options, verb = metav1.ListOptions{ResourceVersion: options.ResourceVersion}, "get"
		u.Path += "/" + op.Name
	}
	query, err := metav1.ParameterCodec.EncodeParameters(&options, metav1.SchemeGroupVersion)
	if err != nil {
		return nil, "", err
	}
	if !watch {
		query.Set("pretty", "false") // whatever the User-Agent
	}
	u.RawQuery = query.Encode()
	return u, verb, nil
}

// answer answers an operation's request. A Response in the answer is always a 200.
func (b bulkRequest) answer(r *reads.Request, serve func(*reads.Request) *reads.Answer) *reads.Answer {
	return b.response.Operation(r, func(r *reads.Request) *reads.Answer {
		answer := serve(r)
		if answer.Response == nil || answer.Response.StatusCode == http.StatusOK {
			return answer
		}
		failure := upstream.ResponseError(answer.Response)
		if apierrors.IsNotFound(failure) && !strings.Contains(failure.Error(), r.Info.Resource) {
			// kube-apiserver's own words do not say what it could not find.
			failure = apierrors.NewGenericServerResponse(http.StatusNotFound, r.Info.Verb,
				schema.GroupResource{Group: r.Info.APIGroup, Resource: r.Info.Resource}, r.Info.Name, "", 0, false)
		}
		return &reads.Answer{Forwarded: true, Failure: failure}
	})
}
