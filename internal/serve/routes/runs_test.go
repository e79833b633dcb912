package routes

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// newObject returns an object of 4 KiB, whose resourceVersion says nothing of its content.
func newObject(t *testing.T, name string) *wire.Object {
	t.Helper()
	raw := fmt.Appendf(nil, `{"kind":"Secret","apiVersion":"v1","metadata":{"name":%q,"resourceVersion":"1","annotations":{"a":%q}}}`, name, strings.Repeat(rand.Text(), 150))
	o, err := wire.JSON.Parse(raw, selector.MetadataOnly)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func newObjects(t *testing.T, n int) (objects []*wire.Object) {
	t.Helper()
	for i := range n {
		objects = append(objects, newObject(t, fmt.Sprintf("%04d", i)))
	}
	return objects
}

// expectCompressedList has a server send a list, which must be one gzip member. It returns how
// many runs that added to the cache.
func expectCompressedList(t *testing.T, s *Server, f wire.Format, objects []*wire.Object) (added int) {
	t.Helper()
	before := map[*cachedRun]bool{}
	for _, run := range s.states.byPlace {
		before[run] = true
	}
	list := wire.List{Type: metav1.TypeMeta{Kind: "SecretList", APIVersion: "v1"}, Items: objects}
	recorder := httptest.NewRecorder()
	s.HTTP(func(w *Response, r *reads.Request) {
		AbortOn(r.Request, w.writeCompressedList(&reads.Answer{Format: f, List: &reads.List{List: &list}}))
	}).ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "/", nil))

	var want bytes.Buffer
	if err := f.WriteList(&want, list); err != nil {
		t.Fatal(err)
	}
	if got := onlyMember(t, recorder.Body); !bytes.Equal(got, want.Bytes()) {
		t.Errorf("%+v: the member has %d bytes, which are not the %d of the list", f, len(got), want.Len())
	}
	for _, run := range s.states.byPlace {
		if !before[run] {
			added++
		}
	}
	return added
}

func newServerWith(memory *budget.Budget) *Server {
	return NewServer(Options{Memory: memory, Limits: Limits{StallTimeout: time.Minute}})
}

func TestOnlyTheRunsAroundAChangeAreCompressedAgain(t *testing.T) {
	s, f, objects := newServerWith(nil), wire.Format{Encoding: wire.JSON}, newObjects(t, 1000)
	all := expectCompressedList(t, s, f, objects)
	if again := expectCompressedList(t, s, f, objects); all < 4 || again > 0 {
		t.Fatalf("a list took %d runs, and the same again %d more", all, again)
	}

	objects[500] = newObject(t, objects[500].Name)
	if added := expectCompressedList(t, s, f, objects); added != 1 || len(s.states.byPlace) != all {
		t.Errorf("a modified object took %d new runs, and left %d in the cache; want 1 and %d", added, len(s.states.byPlace), all)
	}
	if added := expectCompressedList(t, s, f, slices.Delete(objects, 0, 1)); added == all {
		t.Errorf("a deleted object moved all %d runs", all)
	}
}

func TestRunIsNotSharedBetweenFormatsOrSelections(t *testing.T) {
	s, objects := newServerWith(nil), newObjects(t, 150)
	for _, f := range []wire.Format{{Encoding: wire.JSON}, {Encoding: wire.JSON, Pretty: true}, {Encoding: wire.JSON, Metadata: "v1"}} {
		expectCompressedList(t, s, f, objects)
		_, second := f.InitialEvents(objects).Cut()
		expectCompressedList(t, s, f, second.Objects) // which begins with a run that followed a comma
		expectCompressedList(t, s, f, slices.Delete(slices.Clone(objects), 1, 2))
		expectCompressedList(t, s, f, slices.Delete(slices.Clone(objects), 2, 3))
	}
}

func TestCompressedRunsTakeOnlySpareMemoryAndGiveItBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory, f, objects := budget.New(64<<20, ""), wire.Format{Encoding: wire.JSON}, newObjects(t, 200)
		s, others := newServerWith(memory), memory.NewClaim(nil)
		others.TakeSpare(8 << 20)
		if added := expectCompressedList(t, s, f, objects); added > 0 {
			t.Errorf("%d runs were kept with no memory to spare", added)
		}

		others.Close()
		expectCompressedList(t, s, f, objects)
		if taken := memory.Stats().Taken; taken == 0 || taken > 100<<10 {
			t.Errorf("the runs count for %d bytes, want their compressed size", taken)
		}
		time.Sleep(2*stateLifetime + time.Second)
		if taken := memory.Stats().Taken; taken != 0 {
			t.Errorf("runs that nobody reads still count for %d bytes", taken)
		}
	})
}
