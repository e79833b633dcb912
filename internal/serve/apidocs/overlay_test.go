package apidocs

import (
	"compress/gzip"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/client-go/discovery"
)

const (
	asJSON     = runtime.ContentTypeJSON
	asProtobuf = runtime.ContentTypeProtobuf
)

// A fakeUpstream is a transport that remembers the status of each answer.
type fakeUpstream struct {
	handler  http.Handler
	statuses []int
}

func (u *fakeUpstream) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	u.handler.ServeHTTP(w, r)
	u.statuses = append(u.statuses, w.Code)
	return w.Result(), nil
}

// upstreamWith serves one group. Its OpenAPI is large enough to be compressed.
func upstreamWith(group string) *fakeUpstream {
	api := API{Title: strings.Repeat("x", gzipThreshold), Groups: []Group{{
		GroupVersion: schema.GroupVersion{Group: group, Version: "v1"},
		Resources:    []Resource{trees},
	}}}
	return &fakeUpstream{handler: handlerOf(New(api))}
}

func answering(status int, contentType, body string) *fakeUpstream {
	return &fakeUpstream{handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})}
}

type fetched struct {
	*http.Response
	body string
}

// fetch takes headers as pairs of name and value.
func fetch(t *testing.T, o *Overlay, upstream http.RoundTripper, path string, headers ...string) fetched {
	t.Helper()
	r := httptest.NewRequest(http.MethodGet, path, nil)
	for header := range slices.Chunk(headers, 2) {
		r.Header.Set(header[0], header[1])
	}
	resp, err := o.Fetch(r, upstream)
	must(t, err)
	body, err := io.ReadAll(resp.Body)
	must(t, err)
	return fetched{resp, string(body)}
}

var bulkDocs = sync.OnceValue(func() *Docs { return New(Bulk()) })

func bulkOverlay() *Overlay { return NewOverlay(bulkDocs()) }

func appendField(message []byte, number protowire.Number, value string) []byte {
	return protowire.AppendString(protowire.AppendTag(message, number, protowire.BytesType), value)
}

func TestUnknownFieldsSurvive(t *testing.T) {
	const novel = "novel"
	group := appendField(appendField(nil, 1, "apps"), 99, novel)
	groups := appendField(appendField(nil, 1, string(group)), 99, novel)
	inCBOR, err := direct.Marshal(map[string]any{"groups": []any{map[string]any{"name": "apps", "x": novel}}, "y": novel})
	must(t, err)

	for contentType, theirs := range map[string]string{
		asJSON:                  `{"groups":[{"name":"apps","x":"novel"}],"y":"novel"}`,
		runtime.ContentTypeYAML: "groups:\n- {name: apps, x: novel}\nz: novel\n",
		runtime.ContentTypeCBOR: "\xd9\xd9\xf7" + string(inCBOR),
		asProtobuf:              "k8s\x00" + string(appendField(nil, 2, string(groups))),
	} {
		got := fetch(t, bulkOverlay(), answering(http.StatusOK, contentType, theirs), groupsPath).body
		if strings.Count(got, novel) != 2 || !strings.Contains(got, "bulk.k8s.io/v1alpha1") {
			t.Errorf("%s: got %q, want both unknown fields and the bulk API", contentType, got)
		}
	}
}

func TestRefusalsAndStrangeDocumentsPassUnchanged(t *testing.T) {
	for _, want := range []struct {
		status            int
		contentType, body string
	}{
		{http.StatusForbidden, asJSON, `{"kind":"Status","groups":[]}`},
		{http.StatusOK, "text/html", "<p>Please sign in</p>"},
		{http.StatusOK, asJSON, `{"groups":null}`},
		{http.StatusOK, asJSON, `{"groups":[`},
		{http.StatusOK, asProtobuf, "k8s\x00\x12\x02\x0a\x7f"},
		{http.StatusOK, asProtobuf, ""},
	} {
		got := fetch(t, bulkOverlay(), answering(want.status, want.contentType, want.body), groupsPath)
		if got.StatusCode != want.status || got.body != want.body {
			t.Errorf("got %d %q, want %d %q", got.StatusCode, got.body, want.status, want.body)
		}
	}
}

func TestStaleEntryOfTheUpstreamIsReplacedInPlace(t *testing.T) {
	const theirs = `{"items":[{"metadata":{"name":"bulk.k8s.io"},"versions":[{"version":"v1alpha1","freshness":"Stale"}]},{"metadata":{"name":"apps"}}]}`
	var got apidiscoveryv2.APIGroupDiscoveryList
	must(t, json.Unmarshal([]byte(fetch(t, bulkOverlay(), answering(http.StatusOK, discovery.AcceptV2, theirs), groupsPath).body), &got))

	if len(got.Items) != 2 || got.Items[0].Versions[0].Freshness != apidiscoveryv2.DiscoveryFreshnessCurrent || got.Items[1].Name != "apps" {
		t.Errorf("got %v, want a current bulk.k8s.io and then apps", got.Items)
	}
}

func TestUpstreamsDefinitionsOfKubernetesTypesStay(t *testing.T) {
	const status = `"io.k8s.apimachinery.pkg.apis.meta.v1.Status":`
	theirs := answering(http.StatusOK, asJSON, `{"paths":{},"definitions":{`+status+`{"description":"theirs"}}}`)

	got := fetch(t, bulkOverlay(), theirs, openAPIV2Path).body

	if strings.Count(got, status) != 1 || !strings.Contains(got, status+`{"description":"theirs"}`) || !json.Valid([]byte(got)) {
		t.Errorf("got %s, want the upstream's Status and no other", got)
	}
}

func TestETagChangesWithEitherPart(t *testing.T) {
	newer := Bulk()
	newer.Groups[0].Resources[0].ShortNames = []string{"bgo"}

	for path, accept := range map[string]string{groupsPath: discovery.AcceptV2, openAPIV2Path: v2ProtobufOlder, openAPIV3Path: asJSON} {
		o, upstream := bulkOverlay(), upstreamWith("example.com")
		tag := fetch(t, o, upstream, path, "Accept", accept).Header.Get("Etag")
		direct := strings.TrimSuffix(tag, o.tagSuffix) + `"`

		for name, c := range map[string]struct {
			overlay  *Overlay
			upstream *fakeUpstream
			held     string
			want     int
		}{
			"nothing changed":      {o, upstream, tag, http.StatusNotModified},
			"another replica":      {bulkOverlay(), upstream, tag, http.StatusNotModified},
			"the upstream's tag":   {o, upstream, direct, http.StatusOK},
			"the upstream changed": {o, upstreamWith("example.org"), tag, http.StatusOK},
			"our own part changed": {NewOverlay(New(newer)), upstream, tag, http.StatusOK},
		} {
			got := fetch(t, c.overlay, c.upstream, path, "Accept", accept, "If-None-Match", c.held)
			if same := got.Header.Get("Etag") == c.held; got.StatusCode != c.want || same != (c.want == http.StatusNotModified) {
				t.Errorf("%s, %s: got %d with the ETag %s, want %d", path, name, got.StatusCode, got.Header.Get("Etag"), c.want)
			}
		}
	}
}

func TestOpenAPIV2IsFetchedOnceButAskedForEachTime(t *testing.T) {
	o, upstream := bulkOverlay(), upstreamWith("example.com")
	first := fetch(t, o, upstream, openAPIV2Path)
	binary := fetch(t, o, upstream, openAPIV2Path, "Accept", v2ProtobufOlder)

	again := fetch(t, o, upstream, openAPIV2Path, "Accept", "application/json, */*", "Accept-Encoding", "gzip", "Range", "bytes=0-9")

	unzipped, err := gzip.NewReader(strings.NewReader(again.body))
	must(t, err)
	body, err := io.ReadAll(unzipped)
	must(t, err)
	if string(body) != first.body || binary.body == first.body || again.Header.Get("Content-Type") != asJSON {
		t.Errorf("the second answer in JSON is %s, and differs from the first", again.Header.Get("Content-Type"))
	}
	if want := []int{http.StatusOK, http.StatusOK, http.StatusNotModified}; !slices.Equal(upstream.statuses, want) {
		t.Errorf("the upstream answered %v, want %v", upstream.statuses, want)
	}
	if got := fetch(t, o, answering(http.StatusForbidden, asJSON, "{}"), openAPIV2Path); got.StatusCode != http.StatusForbidden {
		t.Errorf("a caller whom the upstream refuses got %d", got.StatusCode)
	}
}
