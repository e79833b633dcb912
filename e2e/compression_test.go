package e2e

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func decompressed(t *testing.T, a answer) answer {
	t.Helper()
	reader, err := gzip.NewReader(bytes.NewReader(a.body))
	must(t, err)
	reader.Multistream(false) // as curl and browsers do
	a.body, err = io.ReadAll(reader)
	must(t, err)
	return a
}

func expectEncoding(t *testing.T, r request, a answer, want string) {
	t.Helper()
	if got := a.expectStatus(t, http.StatusOK).header.Get("Content-Encoding"); got != want {
		t.Fatalf("%s: Content-Encoding from %q is %q, want %q", r, a.source(), got, want)
	}
	if vary := a.header.Get("Vary"); want != "" && vary != "Accept-Encoding" {
		t.Errorf("%s: Vary from %q is %q, want Accept-Encoding", r, a.source(), vary)
	}
}

func TestGzipIsUsedWhereItPays(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	c := newConfigMaps(t, p)
	for _, name := range []string{"a", "b", "c"} {
		large := configMap(c.namespace, name)
		large.Data = map[string]string{"key": strings.Repeat(name, 50<<10)}
		p.settle(t, c.path, create(t, large).ResourceVersion)
	}
	gzipped := func(r request) request { return r.withHeader("Accept-Encoding", "deflate, gzip") }
	forms := []form{wholeJSON, wholeProtobuf}

	t.Run("large lists", func(t *testing.T) {
		for _, f := range forms {
			for param, from := range map[string]source{anyVersion: fromMirror, version(""): fromEither} {
				r := gzipped(listOf(c.path, param).in(f))
				want, got := p.direct.do(t, r), p.gateway.do(t, r)
				expectEncoding(t, r, want, "gzip")
				expectEncoding(t, r, got, "gzip")
				must(t, answersDiffer(r, decompressed(t, want), decompressed(t, got), from))
			}
		}
	})

	t.Run("not small lists, nor for clients that did not ask", func(t *testing.T) {
		for _, r := range []request{
			gzipped(listOf(c.path, anyVersion, "fieldSelector=metadata.name!=a")),
			gzipped(listOf(c.path, anyVersion).in(metadataJSON)),
			listOf(c.path, anyVersion),
			listOf(c.path, anyVersion).withHeader("Accept-Encoding", "br"),
			listOf(c.path, anyVersion).withHeader("Accept-Encoding", "gzip;q=0"),
		} {
			expectEncoding(t, r, p.same(t, r, fromMirror), "")
		}
	})

	t.Run("all of a streaming list in one member", func(t *testing.T) {
		r := gzipped(streamingListOf(c.path, anyVersion, "timeoutSeconds=1"))
		got := decompressed(t, p.gateway.do(t, r)).body
		if added := bytes.Count(got, []byte(`{"type":"ADDED"`)); added != 3 || !bytes.Contains(got, []byte(metav1.InitialEventsAnnotationKey)) {
			t.Errorf("the first member has %d objects in %d bytes, want 3 and the end of the state", added, len(got))
		}
	})

	t.Run("large streaming lists, which stay live", func(t *testing.T) {
		for _, f := range forms {
			r := gzipped(streamingListOf(c.path, anyVersion).in(f))
			streaming := p.watch(t, r, fromMirror)
			expectEncoding(t, r, streaming.gateway.answer, "gzip")
			end := streaming.expect(t, "ADDED a", "ADDED b", "ADDED c", endOfState)[3]

			r = gzipped(watchOf(c.path, version(end.object.get(atVersion))).in(f))
			plain := p.watch(t, r, fromMirror)
			expectEncoding(t, r, plain.gateway.answer, "")

			for range 2 {
				p.settle(t, c.path, touch(t, c.object("a")))
				streaming.expect(t, "MODIFIED a")
				plain.expect(t, "MODIFIED a")
			}
		}
	})
}
