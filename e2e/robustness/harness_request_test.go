package robustness

import (
	"fmt"
	"net/url"
	"path"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// A form is an encoding of whole objects or of their metadata.
type form struct{ protobuf, metadata bool }

// formsOf returns the forms that kube-apiserver has a resource in. The first two
// come from different mirrors.
func formsOf(r resource) []form {
	if r.custom {
		return []form{{}, {protobuf: true, metadata: true}, {metadata: true}}
	}
	return []form{{}, {protobuf: true}, {metadata: true}, {protobuf: true, metadata: true}}
}

func (f form) String() string {
	name := "JSON"
	if f.protobuf {
		name = "protobuf"
	}
	if f.metadata {
		name += " metadata"
	}
	return name
}

type transport string

const (
	overHTTP2     transport = "HTTP/2"
	overHTTP1     transport = "HTTP/1.1"
	overWebSocket transport = "WebSocket" // a list goes over HTTP/1.1
)

var transports = []transport{overHTTP2, overHTTP1, overWebSocket}

// A freshness says at what revision an answer may begin.
type freshness int

const (
	consistent freshness = iota
	anyRevision
	notOlderThan // than the request's rv
	exactly      // at the request's rv
)

// A mode is a way to start a read.
type mode struct {
	name      string
	watch     bool
	state     bool // the answer begins with the objects that exist
	freshness freshness
	// The values of these parameters, if they are sent.
	match             metav1.ResourceVersionMatch
	sendInitialEvents string
}

const matchNotOlder = metav1.ResourceVersionMatchNotOlderThan

var (
	consistentList = mode{name: "consistent list", state: true}
	staleList      = mode{name: "stale list", state: true, freshness: anyRevision}
	notOlderList   = mode{name: "not-older-than list", state: true, freshness: notOlderThan, match: matchNotOlder}
	exactList      = mode{name: "exact list", state: true, freshness: exactly, match: metav1.ResourceVersionMatchExact}
	nextPage       = mode{name: "next page", state: true, freshness: exactly}

	consistentStream = mode{name: "consistent streaming list", watch: true, state: true, match: matchNotOlder, sendInitialEvents: "true"}
	staleStream      = mode{name: "stale streaming list", watch: true, state: true, freshness: anyRevision, match: matchNotOlder, sendInitialEvents: "true"}
	notOlderStream   = mode{name: "not-older-than streaming list", watch: true, state: true, freshness: notOlderThan, match: matchNotOlder, sendInitialEvents: "true"}
	consistentWatch  = mode{name: "watch with no resourceVersion", watch: true, state: true}
	staleWatch       = mode{name: "watch from 0", watch: true, state: true, freshness: anyRevision}
	watchFromNow     = mode{name: "watch with no initial state", watch: true, match: matchNotOlder, sendInitialEvents: "false"}
	resume           = mode{name: "resumed watch", watch: true, freshness: exactly}

	// openingModes need no revision, and laterModes need one.
	openingModes = []mode{consistentList, staleList, consistentStream, staleStream, consistentWatch, staleWatch, watchFromNow}
	laterModes   = []mode{notOlderList, exactList, notOlderStream, resume}
)

// A request is a list or a watch.
type request struct {
	selection
	form
	mode      mode
	transport transport
	caller    caller
	rv        uint64

	bookmarks bool
	timeout   time.Duration

	limit        int
	token, after string // of the next page: its continue token, and the last key before it
}

// plain returns the simplest request for a selection.
func plain(s selection, m mode) request {
	return request{selection: s, mode: m, transport: overHTTP2, caller: tokenCaller}
}

func (q request) uri() string {
	query := url.Values{}
	set := func(name, value, unset string) {
		if value != unset {
			query.Set(name, value)
		}
	}
	set("labelSelector", q.labels.String(), "")
	set("fieldSelector", q.fields.String(), "")
	set("resourceVersionMatch", string(q.mode.match), "")
	switch {
	case q.mode == nextPage:
		query.Set("continue", q.token)
	case q.mode.freshness == anyRevision:
		query.Set("resourceVersion", "0")
	case q.mode.freshness != consistent:
		query.Set("resourceVersion", strconv.FormatUint(q.rv, 10))
	}
	if q.mode.watch {
		query.Set("watch", "true")
		set("sendInitialEvents", q.mode.sendInitialEvents, "")
		set("allowWatchBookmarks", strconv.FormatBool(q.bookmarks), "false")
		set("timeoutSeconds", strconv.Itoa(int(q.timeout.Seconds())), "0")
	} else {
		set("limit", strconv.Itoa(q.limit), "0")
	}

	root := "/api"
	if q.resource.custom {
		root = "/apis"
	}
	root = path.Join(root, q.resource.GroupVersion().String())
	if q.namespace != "" {
		root = path.Join(root, "namespaces", q.namespace)
	}
	return path.Join(root, q.resource.Resource) + "?" + query.Encode()
}

func (q request) accept() string {
	accept := runtime.ContentTypeJSON
	if q.protobuf {
		accept = runtime.ContentTypeProtobuf
	}
	if q.metadata {
		accept += ";g=meta.k8s.io;v=v1;as=PartialObjectMetadata"
		if !q.mode.watch {
			accept += "List"
		}
	}
	return accept
}

func (q request) String() string {
	return fmt.Sprintf("%s %s (%s, %s, %s)", q.mode.name, q.uri(), q.form, q.transport, q.caller)
}
