package bulkclient

import (
	"cmp"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/kube/viewpath"
)

// collectionPath captures a prefix, group, version, namespace and resource. The
// prefix is read from the request because a copy of a config may have another Host.
var collectionPath = regexp.MustCompile(`^(.*?)/(?:api|apis/([^/]+))/(v[^/]+)(?:/namespaces/([^/]+))?/([^/]+)$`)

// carriedParameters are those that an operation can express, and timeout, which
// has no effect on a watch.
var carriedParameters = sets.New(
	"allowWatchBookmarks", "continue", "fieldSelector", "labelSelector", "limit", "resourceVersion",
	"resourceVersionMatch", "sendInitialEvents", "shardSelector", "timeout", "timeoutSeconds", "watch",
)

// parseWatch returns the Watch that stands for a request, and the URL of the socket
// that can carry it. For any other request the Watch is nil.
func parseWatch(r *http.Request) (endpoint string, _ *v1alpha1.Watch) {
	if r.Method != http.MethodGet || r.Body != nil && r.Body != http.NoBody || r.Header.Get("Upgrade") != "" || r.URL.RawPath != "" {
		return "", nil
	}
	options, ok := parseOptions(r.URL.RawQuery)
	if !ok {
		return "", nil
	}
	parts := collectionPath.FindStringSubmatch(r.URL.Path)
	if parts == nil {
		return "", nil
	}
	root, view := viewpath.Split(parts[1])
	socket := url.URL{Scheme: r.URL.Scheme, Host: r.URL.Host, Path: root + v1alpha1.Path, RawQuery: "watch=1"}
	op := v1alpha1.GetOperation{Resource: metav1.GroupVersionResource{Group: parts[2], Version: parts[3], Resource: parts[5]}, Namespace: parts[4], Options: options}
	SetView(&op, view)
	return socket.String(), &v1alpha1.Watch{Accept: cmp.Or(r.Header.Get("Accept"), runtime.ContentTypeJSON), Selector: op}
}

// parseOptions reports whether a query asks for a watch, and for nothing that its
// options leave out.
func parseOptions(query string) (options metav1.ListOptions, ok bool) {
	values, err := url.ParseQuery(query)
	if err != nil || !values.Has("watch") || !carriedParameters.IsSuperset(sets.KeySet(values)) {
		return options, false
	}
	if metav1.Convert_url_Values_To_v1_ListOptions(&values, &options, nil) != nil || !options.Watch {
		return options, false
	}
	options.Watch = false // implied by the route
	return options, true
}

// SetView has an operation read from the view with a name, which may be empty. On the bulk routes
// it is the operation that names a view, and not the path.
func SetView(op *v1alpha1.GetOperation, name string) {
	if node, ok := strings.CutPrefix(name, viewpath.Node); ok {
		op.Node, op.View = node, ""
	} else {
		op.View = name
	}
}

// StartsWithState reports whether a watch begins with the objects that exist.
func StartsWithState(options *metav1.ListOptions) bool {
	if options.SendInitialEvents != nil {
		return *options.SendInitialEvents
	}
	return options.ResourceVersion == "" || options.ResourceVersion == "0"
}

// An identity is all by which a server could tell two callers apart. Watches share
// a socket only if theirs are equal.
type identity struct {
	// base stands for the client certificate, the trusted CAs and the route to the
	// server. client-go gives one transport to all configs that agree on those.
	base     http.RoundTripper
	endpoint string
	host     string
	headers  string
}

// incidentalHeaders say nothing about who is asking. Any other header might, since
// a proxy can authenticate by whichever it likes.
var incidentalHeaders = map[string]bool{
	"Accept": true, "Accept-Encoding": true, "Content-Type": true, "User-Agent": true,
	"Audit-Id": true, "Kubectl-Command": true, "Kubectl-Session": true,
	"Baggage": true, "Traceparent": true, "Tracestate": true, "X-Request-Id": true,
}

func identify(base http.RoundTripper, endpoint string, r *http.Request) identity {
	var headers strings.Builder
	_ = r.Header.WriteSubset(&headers, incidentalHeaders) // sorted; a Builder never fails
	return identity{base: base, endpoint: endpoint, host: r.Host, headers: headers.String()}
}
