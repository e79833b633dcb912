package routes

import (
	"bytes"
	"io"
	"net/http"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubefan/kubefan/internal/serve/reads"
)

// accessReviewPath takes a SelfSubjectAccessReview.
const accessReviewPath = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"

// IsSelfReview reports whether a request only asks who its caller is, or what it may do.
func IsSelfReview(r *reads.Request) bool {
	switch r.URL.Path {
	case accessReviewPath, "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", "/apis/authentication.k8s.io/v1/selfsubjectreviews":
		return r.Method == http.MethodPost
	default:
		return false
	}
}

// ViewReviews answers a SelfSubjectAccessReview about a read that the request's view would answer.
// Clients such as k9s ask before they read, and the cluster knows no views. Others go on to next.
func ViewReviews(d *reads.Delegator) Filter {
	return func(next Handler) Handler {
		return func(w *Response, r *reads.Request) {
			if r.View == nil || r.Method != http.MethodPost || r.URL.Path != accessReviewPath {
				next(w, r)
				return
			}
			body, err := w.ReadBody(r)
			if err != nil {
				w.Fail(r, err)
				return
			}
			var review authorizationv1.SelfSubjectAccessReview
			err = runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, &review)
			if asked := review.Spec.ResourceAttributes; err != nil || asked == nil || !d.ViewAllows(r, asked) {
				r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
				next(w, r)
				return
			}
			review.Status = authorizationv1.SubjectAccessReviewStatus{Allowed: true, Reason: "kubefan answers this read in the view " + r.View.Root()}
			w.Describe(r, &reads.Answer{})
			responsewriters.WriteObjectNegotiated(scheme.Codecs, negotiation.DefaultEndpointRestrictions, authorizationv1.SchemeGroupVersion,
				w, r.Request, http.StatusCreated, &review, false)
		}
	}
}
