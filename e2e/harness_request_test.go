package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// A request is an HTTP request with no server or credential, so that it can be sent to any
// endpoint. Its methods return changed copies.
type request struct {
	method, path string
	// params are "key=value", not escaped.
	params []string
	header http.Header
	body   string
	// isList selects the list kind in a metadata-only form.
	isList bool
}

func getOf(path string, params ...string) request {
	return request{method: http.MethodGet, path: path, params: params, header: http.Header{}}
}

func listOf(path string, params ...string) request {
	r := getOf(path, params...)
	r.isList = true
	return r
}

func watchOf(path string, params ...string) request {
	return getOf(path, "watch=true").with(params...)
}

// streamingListOf returns a watch with sendInitialEvents, which is how client-go's informers
// start.
func streamingListOf(path string, params ...string) request {
	return watchOf(path, "sendInitialEvents=true", notOlderThan, withBookmarks).with(params...)
}

func writeOf(method, path, body string) request {
	return request{method: method, path: path, body: body, header: http.Header{"Content-Type": {"application/json"}}}
}

const (
	anyVersion    = "resourceVersion=0"
	notOlderThan  = "resourceVersionMatch=NotOlderThan"
	exactly       = "resourceVersionMatch=Exact"
	withBookmarks = "allowWatchBookmarks=true"
	// ancientVersion has been compacted, and futureVersion is never reached.
	ancientVersion = "resourceVersion=1"
	futureVersion  = "resourceVersion=999999999"
)

func version(resourceVersion string) string { return "resourceVersion=" + resourceVersion }

func (r request) with(params ...string) request {
	r.params = slices.Concat(r.params, params)
	return r
}

func (r request) withHeader(name string, values ...string) request {
	r.header = r.header.Clone()
	r.header[http.CanonicalHeaderKey(name)] = values
	return r
}

func (r request) in(f form) request {
	if f.metadataVersion == "" {
		// As client-go asks, so that a custom resource falls back to JSON.
		return r.withHeader("Accept", f.mediaType+", */*")
	}
	kind := "PartialObjectMetadata"
	if r.isList {
		kind += "List"
	}
	return r.withHeader("Accept", fmt.Sprintf("%s;as=%s;g=meta.k8s.io;v=%s", f.mediaType, kind, f.metadataVersion))
}

func (r request) uri() string {
	if len(r.params) == 0 {
		return r.path
	}
	query := url.Values{}
	for _, param := range r.params {
		key, value, _ := strings.Cut(param, "=")
		query.Add(key, value)
	}
	return r.path + "?" + query.Encode()
}

func (r request) String() string {
	return fmt.Sprintf("%s %s %q %v", r.method, r.path, r.params, r.header)
}

// A form is an encoding of whole objects, or of their metadata only.
type form struct {
	name, mediaType, metadataVersion string
}

const (
	jsonType     = "application/json"
	protobufType = "application/vnd.kubernetes.protobuf"
)

var (
	wholeJSON        = form{"json", jsonType, ""}
	wholeProtobuf    = form{"protobuf", protobufType, ""}
	metadataJSON     = form{"json metadata", jsonType, "v1"}
	metadataProtobuf = form{"protobuf metadata", protobufType, "v1"}

	// mirroredForms are enough forms to read from every mirror of a resource. The protobuf one
	// asks for metadata, because that is all that a custom resource has in protobuf.
	mirroredForms = []form{wholeJSON, wholeProtobuf, metadataProtobuf}
	currentForms  = []form{wholeJSON, wholeProtobuf, metadataJSON, metadataProtobuf}
	allForms      = append(slices.Clip(currentForms),
		form{"json v1beta1 metadata", jsonType, "v1beta1"},
		form{"protobuf v1beta1 metadata", protobufType, "v1beta1"})
)
