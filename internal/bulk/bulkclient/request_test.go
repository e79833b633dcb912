package bulkclient

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

const server = "https://127.0.0.1:8443"

func TestPathBecomesAnOperation(t *testing.T) {
	core := func(resource string) metav1.GroupVersionResource {
		return metav1.GroupVersionResource{Version: "v1", Resource: resource}
	}
	deployments := metav1.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"}
	for path, tc := range map[string]struct {
		root string
		want v1alpha1.GetOperation
	}{
		"/api/v1/namespaces":                      {"", v1alpha1.GetOperation{Resource: core("namespaces")}},
		"/api/v1/namespaces/api/pods":             {"", v1alpha1.GetOperation{Resource: core("pods"), Namespace: "api"}},
		"/apis/apps/v1/deployments":               {"", v1alpha1.GetOperation{Resource: deployments}},
		"/apis/apps/v1/namespaces/a/deployments":  {"", v1alpha1.GetOperation{Resource: deployments, Namespace: "a"}},
		"/k8s/clusters/c-1/api/v1/pods":           {"/k8s/clusters/c-1", v1alpha1.GetOperation{Resource: core("pods")}},
		"/api/v1/services/s/proxy/api/v1/secrets": {"/api/v1/services/s/proxy", v1alpha1.GetOperation{Resource: core("secrets")}},
		"/views/node/n1/api/v1/pods":              {"", v1alpha1.GetOperation{Resource: core("pods"), Node: "n1"}},
	} {
		endpoint, watch := parseWatch(httptest.NewRequest(http.MethodGet, server+path+"?watch=true", nil))
		if want := server + tc.root + v1alpha1.Path + "?watch=1"; endpoint != want {
			t.Errorf("%s goes on a socket at %q, want %q", path, endpoint, want)
		}
		if diff := cmp.Diff(&v1alpha1.Watch{Selector: tc.want, Accept: "application/json"}, watch); diff != "" {
			t.Errorf("%s (-want +got):\n%s", path, diff)
		}
	}
}

func TestEveryOptionIsCarried(t *testing.T) {
	want := metav1.ListOptions{
		LabelSelector: "a in (b)", FieldSelector: "c=d", ShardSelector: "e", Watch: true, AllowWatchBookmarks: true,
		ResourceVersion: "5", ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
		TimeoutSeconds: new(int64(7)), Limit: 8, Continue: "f", SendInitialEvents: new(false),
	}
	query, err := metav1.ParameterCodec.EncodeParameters(&want, metav1.SchemeGroupVersion)
	if err != nil {
		t.Fatal(err)
	}
	for parameter := range carriedParameters.Clone().Delete("timeout") {
		if !query.Has(parameter) {
			t.Errorf("%s is not a parameter of ListOptions", parameter)
		}
	}

	got, ok := parseOptions(query.Encode() + "&" + url.Values{"timeout": {"7s"}}.Encode())
	want.Watch = false
	if diff := cmp.Diff(want, got); !ok || diff != "" {
		t.Errorf("parsed: %t (-want +got):\n%s", ok, diff)
	}
}

func TestOtherRequestsAreLeftAlone(t *testing.T) {
	upgrade := httptest.NewRequest(http.MethodGet, "/api/v1/pods?watch=true", nil)
	upgrade.Header.Set("Upgrade", "websocket")
	requests := []*http.Request{upgrade, httptest.NewRequest(http.MethodDelete, "/api/v1/pods?watch=true", nil)}
	for _, target := range []string{
		"/api/v1/pods",
		"/api/v1/pods?watch=false",
		"/api/v1/pods?watch=true&unknown=1",
		"/api/v1/pods?watch=true&timeoutSeconds=soon",
		"/api/v1/pods?watch=true&labelSelector=%zz",
		"/api/v1/watch/pods",
		"/api/v1/namespaces/a?watch=true",
		"/api/v1/namespaces/a/pods/b?watch=true",
		"/api/v1/namespaces/a/pods/b/log?watch=true",
		"/api/v1/namespaces/a%2Fpods?watch=true",
		"/healthz?watch=true",
	} {
		requests = append(requests, httptest.NewRequest(http.MethodGet, target, nil))
	}
	for _, r := range requests {
		if _, watch := parseWatch(r); watch != nil {
			t.Errorf("%s %s was taken for the watch %+v", r.Method, r.URL, watch.Selector)
		}
	}
}
