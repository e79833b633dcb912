package bulk_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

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
