package bulk_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

func TestGetFailsRatherThanReturnPartOfAnAnswer(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]http.HandlerFunc{
		"incomplete JSON": func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, `{"results":[{"object":{}},{"object":{}}`)
		},
		"too few results": func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, `{"results":[{"object":{}}]}`)
		},
		"no answer within the timeout": func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		},
		"a plain request that breaks": func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				w.WriteHeader(http.StatusNotFound)
			} else {
				w.Header().Set("Content-Length", "100")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewServer(answer)
			defer server.Close()
			op := v1alpha1.GetOperation{Resource: configMaps}
			results, err := newClient(t, &rest.Config{Host: server.URL, Timeout: time.Second}).Get(t.Context(), op, op)
			if results != nil || err == nil {
				t.Errorf("Get returned %d results and %v, want only an error", len(results), err)
			}
		})
	}
}

func TestGetUsesOrdinaryRequestsOnAReadOnlyServer(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(`{"kind":"PodList","apiVersion":"v1","items":[]}`))
	}))
	defer server.Close()

	op := v1alpha1.GetOperation{Resource: metav1.GroupVersionResource{Version: "v1", Resource: "pods"}}
	results, err := newClient(t, &rest.Config{Host: server.URL}).Get(t.Context(), op)

	if err != nil || len(results) != 1 || results[0].Object == nil {
		t.Errorf("got %v and the error %v, want the list", results, err)
	}
}
