package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// An interceptor is a proxy in front of kube-apiserver whose answers a test can take over,
// and change at any time.
type interceptor struct {
	proxy.Proxy
	// upstream is the administrator's configuration, pointed at the interceptor.
	upstream *rest.Config
	reviews  atomic.Int64 // SubjectAccessReviews seen
}

func startInterceptor(t testing.TB) *interceptor {
	t.Helper()
	i := &interceptor{}
	i.clear()
	i.upstream = i.Serve(t, cluster.Admin())
	return i
}

// set replaces the function that may answer in kube-apiserver's place.
func (i *interceptor) set(intercept proxy.Interception) {
	i.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if isAccessReview(r) {
			i.reviews.Add(1)
		}
		return intercept != nil && intercept(w, r)
	})
}

func (i *interceptor) clear() { i.set(nil) }

func isAccessReview(r *http.Request) bool {
	return strings.HasSuffix(r.URL.Path, "/subjectaccessreviews")
}
func isTokenReview(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/tokenreviews") }

// failNewRequests answers every request with 503. Watches that are open go on, so mirrors
// keep changing.
func failNewRequests(w http.ResponseWriter, _ *http.Request) bool {
	w.WriteHeader(http.StatusServiceUnavailable)
	return true
}

func failReviews(w http.ResponseWriter, r *http.Request) bool {
	if !isAccessReview(r) && !isTokenReview(r) {
		return false
	}
	w.WriteHeader(http.StatusInternalServerError)
	return true
}

func answerTokenReviews(status authenticationv1.TokenReviewStatus) proxy.Interception {
	return func(w http.ResponseWriter, r *http.Request) bool {
		return isTokenReview(r) && answerJSON(w, authenticationv1.TokenReview{Status: status})
	}
}

func answerAccessReview(w http.ResponseWriter, allowed bool) bool {
	return answerJSON(w, authorizationv1.SubjectAccessReview{Status: authorizationv1.SubjectAccessReviewStatus{Allowed: allowed}})
}

func answerJSON(w http.ResponseWriter, body any) bool {
	w.Header().Set("Content-Type", jsonType)
	return json.NewEncoder(w).Encode(body) == nil
}

// mentions reports whether the body of r contains text, and leaves it to be read again.
func mentions(r *http.Request, text string) bool {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	return bytes.Contains(body, []byte(text))
}
