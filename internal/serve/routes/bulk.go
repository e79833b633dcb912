package routes

import (
	"cmp"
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
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// serveBulk serves both bulk routes. They need no permission of their own.
func (s *Server) serveBulk(w http.ResponseWriter, r *reads.Request) {
	var err error
	switch {
	case r.Caller.Anonymous():
		err = apierrors.NewUnauthorized("the bulk API needs a token or a client certificate")
	case r.Caller.Verified() != nil:
		err = r.Caller.Verified()
	case r.Method == http.MethodPost:
		err = s.serveBulkGet(w, r)
	case r.Method == http.MethodGet && r.IsWatch():
		err = s.serveBulkWatch(w, r)
	default:
		err = apierrors.NewMethodNotSupported(bulkResource, r.Info.Verb)
	}
	if err != nil {
		s.writeAnswer(w, r, &reads.Answer{Failure: err})
	}
}

// A bulkRequest makes the plain requests that the operations of one bulk request stand for.
type bulkRequest struct {
	*reads.Request
	// ctx ends with the request but lacks its values, so that each operation has
	// an audit event of its own.
	ctx context.Context
}

func newBulkRequest(r *reads.Request) (bulkRequest, context.CancelFunc) {
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), klog.FromContext(r.Context())))
	context.AfterFunc(r.Context(), cancel)
	return bulkRequest{r, ctx}, cancel
}

// plain returns the request for an operation. The number sets its audit ID apart.
func (b bulkRequest) plain(op *v1alpha1.GetOperation, watch bool, accept string, number int64, arrived time.Time) (*reads.Request, error) {
	u, verb, err := operationURL(op, watch)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	// On a view's own route, an operation that names no node is in that view.
	node, uri := cmp.Or(op.Node, b.Node), u.RequestURI()
	if node != "" {
		if err := checkNodeName(node); err != nil {
			return nil, err
		}
		uri = viewPrefix + node + uri
	}
	r := (&http.Request{Method: http.MethodGet, URL: u, RequestURI: uri, RemoteAddr: b.RemoteAddr, Header: http.Header{
		"Accept":          {accept},
		"User-Agent":      b.Header["User-Agent"],
		"X-Forwarded-For": b.Header["X-Forwarded-For"],
		auditIDHeader:     {b.Header.Get(auditIDHeader) + "-" + strconv.FormatInt(number, 10)},
	}}).WithContext(b.ctx)
	if err := checkSize(r); err != nil {
		return nil, err
	}

	// A resource called "watch" or "status", say, would read as another kind of request.
	info, err := requestInfos.NewRequestInfo(r)
	if err != nil || info.Verb != verb || info.Resource != op.Resource.Resource || info.Subresource != "" {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("%q cannot be the name of a resource", op.Resource.Resource))
	}
	return &reads.Request{Request: r, Caller: b.Caller, Account: b.Account, Info: info, Node: node, Arrived: arrived}, nil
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

// answerOperation answers an operation's request, and audits it as if it stood
// alone. A Response in the answer is always a 200.
func (s *Server) answerOperation(r *reads.Request, serve func(*reads.Request) *reads.Answer) *reads.Answer {
	answer := &reads.Answer{}
	audited := false
	s.options.Audit.record(discardedResponse{}, r, func(w http.ResponseWriter, r *reads.Request) {
		audited = true
		if answer = serve(r); answer.Response != nil && answer.Response.StatusCode != http.StatusOK {
			answer = &reads.Answer{Forwarded: true, Failure: upstream.ResponseError(answer.Response)}
			if apierrors.IsNotFound(answer.Failure) && !strings.Contains(answer.Failure.Error(), r.Info.Resource) {
				// kube-apiserver's own words do not say what it could not find.
				answer.Failure = apierrors.NewGenericServerResponse(http.StatusNotFound, r.Info.Verb,
					schema.GroupResource{Group: r.Info.APIGroup, Resource: r.Info.Resource}, r.Info.Name, "", 0, false)
			}
		}
		code := http.StatusOK
		if answer.Failure != nil {
			code = int(responsewriters.ErrorToAPIStatus(answer.Failure).Code)
		}
		w.WriteHeader(code)
	})
	if !audited {
		answer.Failure = apierrors.NewInternalError(errors.New("failed to store the audit event"))
	}
	s.count(r, answer)
	return answer
}

// A discardedResponse is where the audit filter sees an operation's status written.
type discardedResponse struct{}

func (discardedResponse) Header() http.Header         { return http.Header{} }
func (discardedResponse) Write(p []byte) (int, error) { return len(p), nil }
func (discardedResponse) WriteHeader(int)             {}
