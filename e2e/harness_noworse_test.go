package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/serve/gateway"
)

// startImpatientGateway runs a gateway with the default --forward-after, which the test kit raises.
func startImpatientGateway(t testing.TB, options gateway.Options) *runningGateway {
	t.Helper()
	options.ForwardAfter = gateway.DefaultForwardAfter
	return startGateway(t, options)
}

// expectNoWorse makes the reads of ordinary clients on both servers: a crowd of consistent lists,
// an informer's streaming list, and a list with the watch that follows it. It requires the
// gateway to give each the same status and objects as kube-apiserver does.
func (p pair) expectNoWorse(t *testing.T, c collection) {
	t.Helper()
	c.add(t, uniqueName("before"))
	writeAnotherResource(t)
	crowd := slices.Repeat([]request{listOf(c.path), listOf(c.path, "limit=500").in(metadataProtobuf)}, 3)
	want := p.direct.doAtOnce(t, crowd...)
	for i, got := range p.gateway.doAtOnce(t, crowd...) {
		if got.status != want[i].status || got.status == http.StatusOK && !slices.Equal(got.body.names(), want[i].body.names()) {
			t.Fatalf("%s: the gateway gives %s\nkube-apiserver gives %s", crowd[i], got, want[i])
		}
	}

	watches := []request{streamingListOf(c.path), watchOf(c.path, version(want[0].body.listVersion()))}
	var streams [][2]*stream
	for _, r := range watches {
		if direct := p.direct.watch(t, r); direct.status == http.StatusOK {
			streams = append(streams, [2]*stream{direct, p.gateway.watch(t, r)})
		}
	}
	last := uniqueName("after")
	c.add(t, last)
	for _, both := range streams {
		if want, got := both[0].upTo(t, "ADDED "+last), both[1].upTo(t, "ADDED "+last); !slices.Equal(got, want) {
			t.Errorf("the gateway's watch gives %q, and kube-apiserver's %q", got, want)
		}
	}
}

// upTo describes the changes up to a given one.
func (s *stream) upTo(t testing.TB, last string) (changes []string) {
	t.Helper()
	for !slices.Contains(changes, last) {
		e, err := s.nextChange()
		if err != nil {
			t.Fatalf("watch from %q: after %q: %v", s.source(), changes, err)
		}
		if e.kind != watch.Bookmark {
			changes = append(changes, e.String())
		}
	}
	return changes
}

// emptyCollection returns a core resource in a new namespace.
func emptyCollection(t testing.TB, kind string) collection {
	t.Helper()
	namespace := newNamespace(t)
	return collection{path: corePath(namespace, strings.ToLower(kind)+"s"), apiVersion: "v1", kind: kind, namespace: namespace}
}
