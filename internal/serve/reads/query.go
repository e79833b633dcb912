package reads

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	optionsscheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A query is a valid read that a mirror can answer exactly.
type query struct {
	resource  *catalog.Resource
	verb      string
	format    wire.Format
	table     *tableOptions // set if a read that cannot be forwarded wants Tables
	selector  *selector.Selector
	field     fields.Selector // as the request gave it, or nil
	freshness feed.Freshness

	// Of a list.
	limit int64
	// keyRoot is what a continue token's key is relative to. Tokens are those of
	// kube-apiserver, so that either server can answer the other's next page.
	keyRoot string
	from    string // the first key of a continuation

	// Of a watch.
	initialState bool
	endMarker    bool // a bookmark follows the initial state
	bookmarks    bool
	timeout      time.Duration
}

// maxSelectorCost keeps one caller's selectors from slowing the dispatch of every
// change. It admits 64 requirements, or a set of a thousand values.
const maxSelectorCost = 1100

var errNoRoute = apierrors.NewGenericServerResponse(http.StatusNotFound, "", schema.GroupResource{}, "", "", 0, false)

// parseOptions are what a view adds to a request.
type parseOptions struct {
	// field, unless it is nil, is required beside the request's own selectors.
	field fields.Selector
	// cannotForward says that the request cannot be forwarded.
	cannotForward bool
}

// parse fails, with a status, on a request that is invalid or that no mirror can answer.
func parse(resources *catalog.Catalog, r *Request, with parseOptions) (*query, error) {
	info := r.Info
	resource := resources.Lookup(resourceOf(info))
	if resource == nil || !feed.Mirrorable(resource) {
		return nil, errNoRoute
	}
	if r.Method != http.MethodGet || info.Verb != verbGet && info.Verb != verbList && info.Verb != verbWatch {
		return nil, apierrors.NewMethodNotSupported(resource.GroupResource(), r.Method)
	}
	namespace, name, ok := target(resource, info, r.URL)
	if !ok {
		return nil, errNoRoute
	}
	options, err := decodeOptions(r.URL.RawQuery, info.Verb)
	if err != nil {
		return nil, err
	}

	q := &query{resource: resource, verb: info.Verb, field: options.FieldSelector, freshness: feed.Freshness{Arrived: r.Arrived}}
	if err := q.setSelector(namespace, name, options, with.field); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if err := q.negotiate(r, with.cannotForward); err != nil {
		return nil, err
	}
	if err = q.setFreshness(options); err == nil && q.verb == verbList {
		err = q.setPage(options)
	} else if err == nil && q.verb == verbWatch {
		err = q.setWatch(options)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return q, nil
}

func (q *query) setSelector(namespace, name string, options *internalversion.ListOptions, added fields.Selector) (err error) {
	field := options.FieldSelector
	if name != "" {
		if field != nil && !field.Empty() {
			return errors.New("a path that names an object takes no fieldSelector")
		}
		field = fields.OneTermEqualSelector("metadata.name", name)
	}
	if field == nil {
		field = added
	} else if added != nil {
		field = fields.AndSelectors(field, added)
	}
	q.keyRoot = keyBase
	if namespace != "" {
		q.keyRoot += "/" + namespace
	}
	q.selector, err = selector.New(q.resource.Schema, namespace, options.LabelSelector, field)
	if err == nil && q.selector.Cost() > maxSelectorCost {
		return errors.New("the selectors have too many requirements or values")
	}
	return err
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

func decodeOptions(rawQuery, verb string) (*internalversion.ListOptions, error) {
	values, err := url.ParseQuery(rawQuery)
	if timeout := values.Get("timeout"); err == nil && timeout != "" {
		_, err = time.ParseDuration(timeout)
	}
	if values.Has("export") || values.Has("shardSelector") {
		err = errors.New("export and shardSelector are not supported")
	}
	options := &internalversion.ListOptions{ResourceVersion: values.Get("resourceVersion")}
	if err == nil && verb != verbGet {
		err = optionsscheme.ParameterCodec.DecodeParameters(values, metav1.SchemeGroupVersion, options)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}

	const watchListEnabled = true
	internalversion.SetListOptionsDefaults(options, watchListEnabled)
	if problems := validation.ValidateListOptions(options, watchListEnabled); len(problems) > 0 {
		return nil, apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "", problems)
	}
	return options, nil
}

func (q *query) setFreshness(options *internalversion.ListOptions) error {
	switch options.ResourceVersion {
	case "":
		q.freshness.Match = feed.Current
	case "0":
		q.freshness.Match = feed.Any
	default:
		var err error
		if q.freshness.RV, err = strconv.ParseUint(options.ResourceVersion, 10, 63); err != nil || q.freshness.RV == 0 {
			return fmt.Errorf("invalid resource version %.40q", options.ResourceVersion)
		}
		q.freshness.Match = feed.NotOlderThan
	}
	return nil
}

var errContinue = errors.New("the continue token is invalid, or cannot be used with these options")

func (q *query) setPage(options *internalversion.ListOptions) error {
	q.limit = max(options.Limit, 0)
	if options.Continue != "" {
		key, rv, err := storage.DecodeContinue(options.Continue, q.keyRoot+"/")
		// A token with no revision asks for an inconsistent continuation.
		if err != nil || rv < 0 || q.freshness.Match == feed.NotOlderThan || q.selector.Name() != "" {
			return errContinue
		}
		// At "0" it depends on the upstream's cache whether the limit holds.
		if q.freshness.Match == feed.Any && q.limit > 0 {
			return errContinue
		}
		q.freshness.Match, q.freshness.RV, q.from = feed.Exact, uint64(rv), key[len(keyBase+"/"):]
		// If a selector names the namespace, kube-apiserver's first token leaves it out.
		if q.resource.Namespaced && !strings.Contains(q.from, "/") {
			q.from = wire.Key(q.selector.Namespace(), q.from)
		}
		return nil
	}

	match := options.ResourceVersionMatch
	switch {
	case q.freshness.Match == feed.Any:
		q.limit = 0
	case q.freshness.Match == feed.NotOlderThan && (match == metav1.ResourceVersionMatchExact || match == "" && q.limit > 0):
		q.freshness.Match = feed.Exact
	}
	return nil
}

// keyBase stands for the resource's prefix in etcd, which no token contains.
const keyBase = "/resource"

func (q *query) setWatch(options *internalversion.ListOptions) error {
	q.bookmarks, q.freshness.OpensWatch = options.AllowWatchBookmarks, true
	if options.SendInitialEvents != nil {
		q.initialState = *options.SendInitialEvents
		q.endMarker = q.initialState && q.bookmarks
	} else { // from an RV, or on the legacy route, which sets no defaults
		q.initialState = q.freshness.Match != feed.NotOlderThan
	}
	if q.freshness.Match == feed.NotOlderThan && !q.initialState {
		q.freshness.Match = feed.Exact
	}
	if seconds := options.TimeoutSeconds; seconds != nil {
		if *seconds < 0 || *seconds > 1<<32 {
			return errors.New("timeoutSeconds is out of range")
		}
		q.timeout = time.Duration(*seconds) * time.Second
	}
	if options.Continue != "" {
		return errContinue
	}
	return nil
}
