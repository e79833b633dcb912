package apidocs

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
	"github.com/munnerz/goautoneg"
	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/klog/v2"
)

const (
	// The two names of OpenAPI v2 in protobuf. client-go asks for the older.
	v2Protobuf      = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"
	v2ProtobufOlder = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"

	// gzipThreshold is the size from which compressing an answer pays. It is kube-apiserver's.
	gzipThreshold = 128 << 10
)

// An Overlay adds an API's named groups to the documents that tell of a whole upstream
// server: its root, /apis, /openapi/v2 and the index /openapi/v3. Whatever the upstream
// says of those groups is replaced. It is safe for concurrent use.
//
// Every request goes to the upstream, which alone decides who gets an answer. The ETag
// of an answer is the upstream's with a suffix that stands for our part. So it changes
// when either does, and any replica can turn it back into a request to the upstream.
type Overlay struct {
	root, legacy, aggregated, v3, v2 addition
	tagSuffix                        string
	// latestV2 holds OpenAPI v2 by the media type that was asked for. It has megabytes,
	// so it is fetched and spliced again only when its ETag has changed.
	latestV2 map[string]*atomic.Pointer[document]
}

// An addition is one of our own documents, and the lists to copy from it.
type addition struct {
	json, protobuf []byte
	lists          []list
}

// A document is a spliced answer. It never changes.
type document struct {
	header  http.Header // the upstream's
	body    []byte
	gzipped func() []byte
}

// NewOverlay returns the overlay of an API.
func NewOverlay(docs *Docs) *Overlay {
	digest := sha256.New()
	render := func(path, accept string) []byte {
		r, w := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
		r.Header.Set("Accept", accept)
		docs.Handler(path).ServeHTTP(w, r)
		digest.Write(w.Body.Bytes())
		return w.Body.Bytes()
	}
	const json, protobuf = runtime.ContentTypeJSON, runtime.ContentTypeProtobuf
	aggregated := strings.TrimPrefix(discovery.AcceptV2, json)
	o := &Overlay{
		root:       addition{render(rootPath, json), nil, []list{rootPaths}},
		legacy:     addition{render(groupsPath, json), render(groupsPath, protobuf), []list{legacyGroups}},
		aggregated: addition{render(groupsPath, json+aggregated), render(groupsPath, protobuf+aggregated), []list{aggregatedGroups}},
		v3:         addition{render(openAPIV3Path, json), nil, []list{v3Documents}},
		v2:         addition{render(openAPIV2Path, json), render(openAPIV2Path, v2Protobuf), []list{v2Paths, v2Definitions}},
		latestV2:   map[string]*atomic.Pointer[document]{json: {}, v2Protobuf: {}, v2ProtobufOlder: {}},
	}
	o.tagSuffix = fmt.Sprintf(`+%X"`, digest.Sum(nil)[:8])
	return o
}

// Extends reports whether the overlay adds to the document at a URL path.
func (o *Overlay) Extends(path string) bool { return o.additionTo(path, "") != nil }

func (o *Overlay) additionTo(path, contentType string) *addition {
	switch canonical(path) {
	case rootPath:
		return &o.root
	case groupsPath:
		if strings.Contains(contentType, "as=APIGroupDiscoveryList") {
			return &o.aggregated
		}
		return &o.legacy
	case openAPIV3Path:
		return &o.v3
	case openAPIV2Path:
		return &o.v2
	default:
		return nil
	}
}

// Fetch answers a GET of a path that the overlay Extends. The transport must send
// requests to the upstream as the caller. It fails only if the upstream gave no answer.
func (o *Overlay) Fetch(r *http.Request, upstream http.RoundTripper) (*http.Response, error) {
	req, held := r.Clone(r.Context()), o.upstreamTags(r.Header)
	req.RequestURI, req.Body, req.ContentLength = "", nil, 0
	// Ranges, dates and compression would be those of the upstream's bytes, not ours.
	req.Header = http.Header{"If-None-Match": held}
	for _, name := range []string{"Accept", "Audit-Id", "Traceparent", "Tracestate", "User-Agent", "X-Forwarded-For"} {
		req.Header[name] = r.Header[name]
	}

	latest := new(atomic.Pointer[document])
	if mediaType := v2MediaType(r); mediaType != "" {
		latest = o.latestV2[mediaType]
		req.Header.Set("Accept", mediaType)
	}
	known := latest.Load()
	if known != nil {
		req.Header.Set("If-None-Match", strings.Join(append(held, known.header.Get("Etag")), ", "))
	}

	resp, err := upstream.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusNotModified {
		return resp, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode == http.StatusNotModified {
		if known == nil || slices.Contains(held, resp.Header.Get("Etag")) {
			return o.answer(http.StatusNotModified, resp.Header, nil), nil
		}
		return o.serve(r, known), nil
	}

	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, err
	}
	fresh := o.extend(r, resp.Header, body)
	if resp.Header.Get("Etag") != "" {
		latest.Store(fresh)
	}
	return o.serve(r, fresh), nil
}

// v2MediaType returns the media type in which r would get OpenAPI v2, or "" if it asks for something else.
func v2MediaType(r *http.Request) string {
	if r.URL.Path != openAPIV2Path {
		return ""
	}
	return goautoneg.Negotiate(cmp.Or(r.Header.Get("Accept"), "*/*"), []string{runtime.ContentTypeJSON, v2ProtobufOlder, v2Protobuf})
}

// upstreamTags returns the upstream's ETags of those of our answers that a client holds.
func (o *Overlay) upstreamTags(header http.Header) (tags []string) {
	for tag := range strings.SplitSeq(header.Get("If-None-Match"), ",") {
		if theirs, ours := strings.CutSuffix(strings.TrimSpace(tag), o.tagSuffix); ours {
			tags = append(tags, theirs+`"`)
		}
	}
	return tags
}

// extend leaves a document as it is if it cannot be understood: the rest of the API
// matters more to its reader than our part.
func (o *Overlay) extend(r *http.Request, header http.Header, body []byte) *document {
	contentType := header.Get("Content-Type")
	if spliced, err := o.additionTo(r.URL.Path, contentType).spliceInto(body, contentType); err == nil {
		body = spliced
	} else {
		klog.FromContext(r.Context()).V(2).Info("Cannot add to a document of the upstream", "path", r.URL.Path, "contentType", contentType, "err", err)
	}
	return &document{header: header, body: body, gzipped: sync.OnceValue(func() []byte {
		var compressed bytes.Buffer // which takes every write
		z := gzip.NewWriter(&compressed)
		_, _ = z.Write(body)
		_ = z.Close()
		return compressed.Bytes()
	})}
}

func (a *addition) spliceInto(body []byte, contentType string) (_ []byte, err error) {
	// kube-apiserver calls the index of OpenAPI v3 text/plain, so JSON is the default.
	splice, ours := list.spliceJSON, a.json
	switch mediaType, _, _ := strings.Cut(contentType, ";"); {
	case mediaType == runtime.ContentTypeYAML:
		splice = list.spliceYAML
	case mediaType == runtime.ContentTypeCBOR:
		splice = list.spliceCBOR
	// Older servers call OpenAPI v2 in protobuf an octet stream.
	case a.protobuf != nil && (strings.HasSuffix(mediaType, "protobuf") || mediaType == "application/octet-stream"):
		splice, ours = list.spliceProtobuf, a.protobuf
	}
	for _, l := range a.lists {
		if body, err = splice(l, body, ours); err != nil {
			return nil, err
		}
	}
	return body, nil
}

func (o *Overlay) serve(r *http.Request, d *document) *http.Response {
	if len(d.body) <= gzipThreshold || !httpguts.HeaderValuesContainsToken(r.Header["Accept-Encoding"], "gzip") {
		return o.answer(http.StatusOK, d.header, d.body)
	}
	resp := o.answer(http.StatusOK, d.header, d.gzipped())
	resp.Header.Set("Content-Encoding", "gzip")
	if !httpguts.HeaderValuesContainsToken(resp.Header["Vary"], "Accept-Encoding") {
		resp.Header.Add("Vary", "Accept-Encoding")
	}
	return resp
}

// answer keeps those of the upstream's headers that are true of our bytes, and for every caller.
func (o *Overlay) answer(status int, theirs http.Header, body []byte) *http.Response {
	header := http.Header{}
	for _, name := range []string{"Cache-Control", "Content-Type", "Vary", "Warning"} {
		for _, value := range theirs[name] {
			header.Add(name, value)
		}
	}
	if tag, quoted := strings.CutSuffix(theirs.Get("Etag"), `"`); quoted {
		header.Set("Etag", tag+o.tagSuffix)
	}
	if status == http.StatusOK {
		header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	return &http.Response{StatusCode: status, Header: header, Body: io.NopCloser(bytes.NewReader(body))}
}
