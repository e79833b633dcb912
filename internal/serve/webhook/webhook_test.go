package webhook

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// post calls a webhook whose cluster fails every request.
func post(t *testing.T, body string) *httptest.ResponseRecorder {
	failing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	defer failing.Close()
	h, err := New(&rest.Config{Host: failing.URL}, types.NamespacedName{Namespace: "kubefan", Name: "kubefan"})
	if err != nil {
		t.Fatal(err)
	}
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodPost, PathPrefix+"true", strings.NewReader(body)))
	return recorder
}

func TestAPodIsAdmittedAsItIsWhenTheClusterFails(t *testing.T) {
	answer := post(t, `{"request": {"uid": "7", "operation": "CREATE", "kind": {"version": "v1", "kind": "Pod"}, "namespace": "a", "object": {}}}`)
	var review admissionv1.AdmissionReview
	if err := json.Unmarshal(answer.Body.Bytes(), &review); err != nil {
		t.Fatal(err)
	}
	if r := review.Response; r.UID != "7" || !r.Allowed || r.Patch != nil || len(r.Warnings) != 1 || !strings.HasPrefix(r.Warnings[0], "kubefan: the pod is left as it is: ") {
		t.Errorf("answered %s", answer.Body)
	}
}

// kube-apiserver ignores a failed call, but would refuse the pod on a review that is not allowed.
func TestWhatIsNoReviewFailsTheCall(t *testing.T) {
	for _, body := range []string{"", "{}", "[", `{"request": {}}` + strings.Repeat(" ", maxReviewSize)} {
		if answer := post(t, body); answer.Code != http.StatusBadRequest {
			t.Errorf("%.20q got %d", body, answer.Code)
		}
	}
}
