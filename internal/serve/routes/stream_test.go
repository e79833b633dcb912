package routes

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

func TestCompressedWatchIsOneMemberOfChangesThatAreCompressedOnce(t *testing.T) {
	content := make([]byte, 2*largeObjectSize)
	_, _ = rand.Read(content)
	large, err := wire.JSON.Parse(fmt.Appendf(nil, `{"metadata":{"name":"large","resourceVersion":"1"},"data":"%x"}`, content), selector.MetadataOnly)
	if err != nil {
		t.Fatal(err)
	}
	s, f, small := newServerWith(nil), wire.Format{Encoding: wire.JSON}, newObject(t, "small")
	s.changes.lifetime = time.Hour
	events := []wire.Event{
		f.Change(watch.Added, small, 0), f.Bookmark(small.Raw, 5, false), f.Change(watch.Modified, small, 0), f.Change(watch.Modified, large, 0),
		f.Event(watch.Added, large.Raw), f.Change(watch.Deleted, small, 6), f.Change(watch.Deleted, small, 7),
	}
	var want []byte
	for _, e := range events {
		want = f.Encoding.AppendFrame(want, e)
	}

	for range 2 {
		recorder := httptest.NewRecorder()
		s.HTTP(func(w *Response, r *reads.Request) {
			out := &httpStream{w: w, framing: f.Encoding, format: f, gzip: new(gzipMember)}
			defer out.endGzip()
			AbortOn(r.Request, out.send(&batch{size: reads.BatchSize, events: events[:2]}))
			AbortOn(r.Request, out.send(&batch{size: reads.BatchSize, events: events[2:]}))
		}).ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/", nil))

		if got := onlyMember(t, recorder.Body); !bytes.Equal(got, want) {
			t.Errorf("the stream has %d bytes, which are not the %d of its events", len(got), len(want))
		}
	}
	if n := len(s.changes.byPlace); n != 5 {
		t.Errorf("%d changes were kept compressed, want 5", n)
	}
}

// onlyMember returns the content of a body that must be exactly one gzip member.
func onlyMember(t *testing.T, body *bytes.Buffer) []byte {
	t.Helper()
	reader, err := gzip.NewReader(body)
	if err != nil {
		t.Fatal(err)
	}
	reader.Multistream(false)
	content, err := io.ReadAll(reader)
	if err != nil || body.Len() > 0 {
		t.Fatalf("the member has %d bytes (error: %v), and %d follow it", len(content), err, body.Len())
	}
	return content
}
