package reads

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	optionsscheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage"

	"github.com/kubefan/kubefan/internal/catalog"
	"github.com/kubefan/kubefan/internal/selector"
	"github.com/kubefan/kubefan/internal/upstream"
	"github.com/kubefan/kubefan/internal/wire"
)

const (
	verbGet   = "get"
	verbList  = "list"
	verbWatch = "watch"
)

// A freshness says which state a read is of, or which state a watch starts from.
type freshness int

const (
	current      freshness = iota // one that reflects every finished write
	anyState                      // whatever the mirror holds
	notOlderThan                  // the one at rv, or a later one
	exact                         // the one at rv
)

// A query is a valid read that a mirror can answer exactly.
type query struct {
	resource  *catalog.Resource
	verb      string
	format    wire.Format
	selector  *selector.Selector
	freshness freshness
	rv        uint64

	// Of a list.
	limit int64
	from  string // the first key of a continuation

	// Of a watch.
	initialState bool
	endMarker    bool // a bookmark follows the initial state
	bookmarks    bool
	timeout      time.Duration
}

// parse returns nil for a request that must be forwarded. That includes every
// invalid one, so that the upstream words the error.
func parse(resources *catalog.Catalog, r *Request) *query {
	info := r.Info
	if r.Method != http.MethodGet || !info.IsResourceRequest || info.Verb != verbGet && info.Verb != verbList && info.Verb != verbWatch {
		return nil
	}
	resource := resources.Lookup(schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource})
	if resource == nil || !upstream.Mirrorable(resource) {
		return nil
	}
	namespace, name, ok := target(resource, info, r.URL)
	values, err := url.ParseQuery(r.URL.RawQuery)
	if !ok || err != nil || !understood(values) {
		return nil
	}

	q := &query{resource: resource, verb: info.Verb}
	var options internalversion.ListOptions
	if q.verb == verbGet {
		options.ResourceVersion = values.Get("resourceVersion")
	} else if !decodeOptions(values, &options) {
		return nil
	}
	if name != "" {
		if options.FieldSelector != nil && !options.FieldSelector.Empty() {
			return nil
		}
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", name)
	}
	if q.selector, err = selector.New(resource.Schema, namespace, options.LabelSelector, options.FieldSelector); err != nil {
		return nil
	}
	if q.format, ok = negotiate(r.Request, q, options.FieldSelector); !ok || !q.setFreshness(&options) {
		return nil
	}
	if q.verb == verbList && !q.setPage(&options) || q.verb == verbWatch && !q.setWatch(&options) {
		return nil
	}
	return q
}

// target returns the namespace and name in a request's path, if kube-apiserver has
// a route for that very path. RequestInfo alone is more generous: it reads
// /api/v1/namespaces/a/nodes as nodes in a namespace, which a review would allow
// to that namespace's administrator.
func target(resource *catalog.Resource, info *request.RequestInfo, u *url.URL) (namespace, name string, ok bool) {
	if len(info.Parts) > 1 {
		name = info.Parts[1]
	}
	if resource.Namespaced {
		if namespace = info.Namespace; namespace == "" && name != "" {
			return "", "", false
		}
	}
	if len(content.IsPathSegmentName(namespace))+len(content.IsPathSegmentName(name)) > 0 {
		return "", "", false
	}

	route := resource.Path(namespace)
	if name != "" {
		route += "/" + name
	}
	path := u.Path
	if legacy, ok := strings.CutPrefix(path, resource.Root()+"/watch/"); ok {
		path = resource.Root() + "/" + legacy
	}
	return namespace, name, path == route && !strings.Contains(strings.ToLower(u.RawPath), "%2f")
}

// understood rules out the parameters that only the upstream can judge.
func understood(values url.Values) bool {
	if timeout := values.Get("timeout"); timeout != "" {
		if _, err := time.ParseDuration(timeout); err != nil {
			return false
		}
	}
	return !values.Has("export") && !values.Has("shardSelector")
}

func decodeOptions(values url.Values, options *internalversion.ListOptions) bool {
	const watchListEnabled = true
	if optionsscheme.ParameterCodec.DecodeParameters(values, metav1.SchemeGroupVersion, options) != nil {
		return false
	}
	internalversion.SetListOptionsDefaults(options, watchListEnabled)
	return len(validation.ValidateListOptions(options, watchListEnabled)) == 0
}

func (q *query) setFreshness(options *internalversion.ListOptions) bool {
	switch options.ResourceVersion {
	case "":
		q.freshness = current
	case "0":
		q.freshness = anyState
	default:
		var err error
		if q.rv, err = strconv.ParseUint(options.ResourceVersion, 10, 63); err != nil || q.rv == 0 {
			return false
		}
		q.freshness = notOlderThan
	}
	return true
}

func (q *query) setPage(options *internalversion.ListOptions) bool {
	q.limit = max(options.Limit, 0)
	if options.Continue != "" {
		key, rv, err := storage.DecodeContinue(options.Continue, q.keyRoot()+"/")
		// A token with no revision asks for an inconsistent continuation.
		if err != nil || rv < 0 || q.freshness == notOlderThan || q.selector.Name() != "" {
			return false
		}
		// At "0" it depends on the upstream's cache whether the limit holds.
		if q.freshness == anyState && q.limit > 0 {
			return false
		}
		q.freshness, q.rv, q.from = exact, uint64(rv), key[len(keyBase+"/"):]
		return true
	}

	match := options.ResourceVersionMatch
	switch {
	case q.freshness == anyState:
		q.limit = 0
	case q.freshness == notOlderThan && (match == metav1.ResourceVersionMatchExact || match == "" && q.limit > 0):
		q.freshness = exact
	}
	return true
}

// keyBase stands for the resource's prefix in etcd, which no token contains.
const keyBase = "/resource"

// keyRoot returns what a continue token's key is relative to. Tokens are those of
// kube-apiserver, so that either server can answer the other's next page.
func (q *query) keyRoot() string {
	if namespace := q.selector.Namespace(); namespace != "" && q.resource.Namespaced {
		return keyBase + "/" + namespace
	}
	return keyBase
}

func (q *query) setWatch(options *internalversion.ListOptions) bool {
	q.bookmarks = options.AllowWatchBookmarks
	if options.SendInitialEvents != nil {
		q.initialState = *options.SendInitialEvents
		q.endMarker = q.initialState && q.bookmarks
	} else { // from an RV, or on the legacy route, which sets no defaults
		q.initialState = q.freshness != notOlderThan
	}
	if q.freshness == notOlderThan && !q.initialState {
		q.freshness = exact
	}
	if seconds := options.TimeoutSeconds; seconds != nil {
		if *seconds < 0 || *seconds > 1<<32 {
			return false
		}
		q.timeout = time.Duration(*seconds) * time.Second
	}
	return options.Continue == ""
}
