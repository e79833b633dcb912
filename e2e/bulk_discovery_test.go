package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protowire"
	"sigs.k8s.io/yaml"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

const (
	bulkGroupPath   = "/apis/" + v1alpha1.GroupName
	bulkVersionPath = "/apis/" + v1alpha1.APIVersion
	bulkDefinitions = "com.github.kubefan.kubefan.api.bulk.v1alpha1."
	openAPIProtobuf = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"
)

// A listing is a list in a document, and the names that the gateway adds to it.
type listing struct {
	// A name with no JSON path is the key of an object.
	at, name location
	added    []string
}

// A serverDocument tells of the whole server, and so of the bulk API.
type serverDocument struct {
	request
	listings []listing
}

// serverDocuments are for tests that are not parallel: each CRD that another test
// defines makes kube-apiserver build its OpenAPI again, which takes seconds.
func serverDocuments() []serverDocument {
	at := func(json string, protobuf ...protowire.Number) location { return location{json, protobuf} }
	legacy := []listing{{at("groups", 2, 1), at("name", 1), []string{v1alpha1.GroupName}}}
	aggregated := []listing{{at("items", 2, 2), at("metadata.name", 1, 1), []string{v1alpha1.GroupName}}}
	v2 := []listing{
		{at("paths", 8, 2), at("", 1), []string{v1alpha1.Path}},
		{at("definitions", 9, 1), at("", 1), []string{
			bulkDefinitions + "BulkGetOperation", bulkDefinitions + "BulkGetResult", bulkDefinitions + "GetOperation", bulkDefinitions + "Result",
			"io.k8s.apimachinery.pkg.apis.meta.v1.GroupVersionResource", "io.k8s.apimachinery.pkg.apis.meta.v1.ListOptions",
		}},
	}
	documents := []serverDocument{
		{getOf("/"), []listing{{at("paths"), at("@this"), []string{bulkGroupPath, bulkVersionPath}}}},
		{getOf("/apis/", "pretty=true"), legacy},
		{getOf("/openapi/v3"), []listing{{at("paths"), at(""), []string{bulkVersionPath[1:]}}}},
		{getOf("/openapi/v2"), v2},
		{getOf("/openapi/v2").withHeader("Accept", openAPIProtobuf), v2},
	}
	for _, mediaType := range []string{jsonType, protobufType, "application/yaml"} {
		documents = append(documents,
			serverDocument{getOf("/apis").withHeader("Accept", mediaType), legacy},
			serverDocument{getOf("/apis").withHeader("Accept", strings.Replace(aggregatedDiscovery, jsonType, mediaType, 1)), aggregated})
	}
	return documents
}

// without returns the bytes of an answer without the added entries, each of which it must have so many times.
func (d serverDocument) without(a answer, times int) (rest document, err error) {
	contentType := a.header.Get("Content-Type")
	if rest = a.body; strings.Contains(contentType, "yaml") {
		if rest, err = yaml.YAMLToJSON(rest); err != nil {
			return nil, err
		}
	}
	for _, l := range d.listings {
		found := map[string]int{}
		isAdded := func(name string) bool {
			found[name]++
			return slices.Contains(l.added, name)
		}
		if strings.Contains(contentType, "protobuf") {
			rest = l.cutProtobuf(rest, isAdded)
		} else {
			rest = l.cutJSON(rest, isAdded)
		}
		for _, name := range l.added {
			if found[name] != times {
				return nil, fmt.Errorf("%s: %d from %q lists %s %d times, want %d", d.request, a.status, a.source(), name, found[name], times)
			}
		}
	}
	return rest, nil
}

// cutJSON cuts each entry from the end of the one before it.
func (l listing) cutJSON(d document, cut func(name string) bool) (rest document) {
	list := gjson.GetBytes(d, l.at.json)
	copied, previousEnd := 0, list.Index+1
	for key, value := range list.ForEach {
		name, end := key.Str, value.Index+len(value.Raw)
		if l.name.json != "" {
			name = value.Get(l.name.json).Str
		}
		if cut(name) {
			rest, copied = append(rest, d[copied:previousEnd]...), end
		}
		previousEnd = end
	}
	return append(rest, d[copied:]...)
}

func (l listing) cutProtobuf(d document, cut func(name string) bool) document {
	var magic, kept []byte
	if d.isProtobuf() {
		magic = []byte(protobufMagic)
	}
	parent, name := l.at.protobuf[:1], slices.Concat(l.at.protobuf[1:], l.name.protobuf)
	for fields := fieldAt(d[len(magic):], parent...); len(fields) > 0; {
		_, _, size := protowire.ConsumeField(fields)
		if !cut(string(fieldAt(fields[:size], name...))) {
			kept = append(kept, fields[:size]...)
		}
		fields = fields[size:]
	}
	return append(magic, replaceField(d[len(magic):], parent, string(kept))...)
}

// sameButForBulk requires the gateway's document to be kube-apiserver's, byte for
// byte, with the bulk API added once and an ETag of its own.
func (p pair) sameButForBulk(t testing.TB, d serverDocument) {
	t.Helper()
	eventually(t, func() (err error) {
		want, got := p.direct.do(t, d.request), p.gateway.do(t, d.request).expectStatus(t, http.StatusOK)
		if want.body, err = d.without(want, 0); err != nil {
			return err
		}
		if got.body, err = d.without(got, 1); err != nil {
			return err
		}
		if theirs, ours := want.header.Get("Etag"), got.header.Get("Etag"); theirs != "" && ours != "" && ours != theirs {
			want.header.Set("Etag", ours)
		} else if theirs != "" {
			return fmt.Errorf("%s: the ETag is %q, and kube-apiserver's %q", d.request, ours, theirs)
		}
		if err := bytesDiffer(want.body, got.body); err != nil {
			return fmt.Errorf("%s: %w", d.request, err)
		}
		want.body, got.body = nil, nil
		return answersDiffer(d.request, want, got, fromUpstream)
	})
}

func (e *endpoint) expectBulkListedOnce(t testing.TB) {
	t.Helper()
	for _, d := range serverDocuments() {
		if _, err := d.without(e.do(t, d.request), 1); err != nil {
			t.Error(err)
		}
	}
}

func TestChainedGatewayListsTheBulkAPIOnce(t *testing.T) {
	outer := startBulkGateway(t, gateway.Options{Options: host.Options{Upstream: shared.configFor(cluster.Admin())}})
	e := connect(t, outer.configFor(cluster.Admin()))
	e.expectBulkListedOnce(t)
	awaitNotModified(t, e, getOf("/apis").withHeader("Accept", aggregatedDiscovery))
}

// awaitNotModified returns an ETag for which the request gets 304.
func awaitNotModified(t testing.TB, e *endpoint, r request) (tag string) {
	t.Helper()
	eventually(t, func() error {
		tag = e.do(t, r).header.Get("Etag")
		if a := e.do(t, r.withHeader("If-None-Match", tag)); a.status != http.StatusNotModified || a.header.Get("Etag") != tag {
			return fmt.Errorf("%s: got %d with the ETag %s, want 304 with %s", r, a.status, a.header.Get("Etag"), tag)
		}
		return nil
	})
	return tag
}

func TestDiscoveryETagHoldsUntilTheClusterChanges(t *testing.T) {
	t.Parallel()
	p, r := asAdmin(t), getOf("/apis").withHeader("Accept", aggregatedDiscovery)
	p.gateway.do(t, r.withHeader("If-None-Match", awaitNotModified(t, p.direct, r))).expectStatus(t, http.StatusOK)
	held := awaitNotModified(t, p.gateway, r)

	path, _ := newBlobs(t, 0)

	group := strings.Split(path, "/")[2]
	eventually(t, func() error {
		if a := p.gateway.do(t, r.withHeader("If-None-Match", held)); !strings.Contains(string(a.body), group) {
			return fmt.Errorf("got %s, want a document with %s", a, group)
		}
		return nil
	})
}

func TestDocumentsAreRefusedAsKubeAPIServerRefusesThem(t *testing.T) {
	t.Parallel()
	stranger := cluster.Anonymous()
	stranger.BearerToken = "not-a-valid-token"
	anonymous, unknown := shared.pair(t, cluster.Anonymous()), shared.pair(t, stranger)
	for _, path := range []string{"/", "/apis", "/openapi/v2", "/openapi/v3", bulkGroupPath, bulkVersionPath, "/openapi/v3" + bulkVersionPath} {
		anonymous.same(t, getOf(path), fromEither).expectStatus(t, http.StatusForbidden)
		unknown.same(t, getOf(path), fromEither).expectStatus(t, http.StatusUnauthorized)
	}
	for _, path := range []string{"/apis", "/openapi/v2"} {
		asAdmin(t).same(t, getOf(path).withHeader("Accept", "image/png"), fromUpstream).expectStatus(t, http.StatusNotAcceptable)
	}
}

func TestBulkGroupDescribesItself(t *testing.T) {
	t.Parallel()
	caller, _ := newServiceAccount(t, newNamespace(t))
	e := connect(t, shared.configFor(caller))
	v3, hash, _ := strings.Cut(e.do(t, getOf("/openapi/v3")).body.query("paths."+gjson.Escape(bulkVersionPath[1:])+".serverRelativeURL"), "?")

	for _, c := range []struct {
		request
		query, want string
	}{
		{getOf(bulkGroupPath), "[kind,preferredVersion.groupVersion]", `["APIGroup","bulk.k8s.io/v1alpha1"]`},
		// Neither list nor watch nor delete, nor a category: the garbage collector, the
		// namespace and quota controllers and kubectl get all choose resources by those.
		{getOf(bulkVersionPath + "/"), "resources", `[{"name":"bulkgetoperations","singularName":"bulkgetoperation","namespaced":false,"kind":"BulkGetOperation","verbs":["create"]}]`},
		{getOf(v3, hash), "paths.@keys", `["` + v1alpha1.Path + `"]`},
	} {
		if got := e.do(t, c.request).expectStatus(t, http.StatusOK).body.query(c.query); got != c.want {
			t.Errorf("%s: %s is %s, want %s", c.request, c.query, got, c.want)
		}
	}
	if got := e.do(t, getOf(bulkVersionPath).in(wholeProtobuf)).body; !got.isProtobuf() || got.get(atKind) != "APIResourceList" {
		t.Errorf("got %s, want an APIResourceList in protobuf", got)
	}
	e.do(t, getOf(v3, "hash=outdated")).expectStatus(t, http.StatusMovedPermanently)
}

// An upstream that has the gateway as an APIService would send such a request back, for ever.
func TestNothingInTheBulkGroupIsForwarded(t *testing.T) {
	t.Parallel()
	e := connect(t, shared.configFor(cluster.Admin()))
	for status, requests := range map[int][]request{
		http.StatusNotFound: {
			listOf(bulkVersionPath + "/others"),
			watchOf(bulkVersionPath + "/others"),
			getOf(bulkVersionPath + "/watch/" + v1alpha1.Resource),
			getOf(v1alpha1.Path + "/a"),
			watchOf(v1alpha1.Path + "/"),
			writeOf(http.MethodPost, bulkVersionPath+"/namespaces/a/"+v1alpha1.Resource, "{}"),
			getOf("/openapi/v3" + bulkGroupPath),
		},
		http.StatusMethodNotAllowed: {
			listOf(v1alpha1.Path),
			writeOf(http.MethodDelete, v1alpha1.Path, ""),
			writeOf(http.MethodPost, bulkVersionPath, "{}"),
		},
	} {
		for _, r := range requests {
			if got := e.do(t, r); got.status != status || got.source() == fromUpstream {
				t.Errorf("%s: got %s, want %d from the gateway itself", r, got, status)
			}
		}
	}
}

func TestOnlyTheAggregatorIsToldOfTheBulkGroupAlone(t *testing.T) {
	t.Parallel()
	behindProxy := func(user string, groups ...string) *endpoint {
		proxy, err := cluster.FrontProxy()
		must(t, err)
		return connect(t, shared.configFor(claiming(proxy, user, groups...)))
	}
	discovering, downloading := behindProxy("system:kube-aggregator", "system:masters"), behindProxy("system:aggregator")

	for _, c := range []struct {
		caller *endpoint
		request
		query, want string
	}{
		{discovering, getOf("/apis").withHeader("Accept", aggregatedDiscovery), "items.#.metadata.name", v1alpha1.GroupName},
		{downloading, getOf("/openapi/v2"), "paths.@keys", v1alpha1.Path},
		{downloading, getOf("/openapi/v3"), "paths.@keys", bulkVersionPath[1:]},
		{behindProxy("ann"), getOf("/apis"), "groups.#(name=apps)#.name", "apps"},
	} {
		if got := c.caller.do(t, c.request).expectStatus(t, http.StatusOK).body.query(c.query); got != `["`+c.want+`"]` {
			t.Errorf("%s: %s is %.600s, want only %s", c.request, c.query, got, c.want)
		}
	}
}

func TestKubectlKnowsTheBulkAPI(t *testing.T) {
	k := newKubectl(t, shared.configFor(cluster.Admin()), fixtures)
	for args, want := range map[string]string{
		"api-versions":  v1alpha1.APIVersion + "\n",
		"api-resources": "bulkgetoperations ",
		"explain bulkgetoperations.operations.options":                      "labelSelector\t<string>",
		"explain bulkgetoperations.operations --output=plaintext-openapiv2": "resource\t<Object> -required-",
		"get all --output=name":                                             "deployment.apps/a\n",
	} {
		if got := k.run(t, args, ""); strings.Count(got, want) != 1 {
			t.Errorf("kubectl %s printed:\n%s\nwant %q once", args, got, want)
		}
	}
}
