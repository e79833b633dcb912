package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/client-go/rest"
)

// A pair is kube-apiserver and a gateway, as one caller reaches them.
type pair struct {
	direct, gateway *endpoint
}

func (g *runningGateway) pair(t testing.TB, caller *rest.Config) pair {
	t.Helper()
	return pair{direct: connect(t, caller), gateway: connect(t, g.configFor(caller))}
}

// asAdmin returns kube-apiserver and the shared gateway, as the administrator reaches them.
func asAdmin(t testing.TB) pair {
	t.Helper()
	return shared.pair(t, cluster.Admin())
}

// same requires both servers to give one answer, and returns the gateway's.
func (p pair) same(t testing.TB, r request, from source) answer {
	t.Helper()
	got, err := p.compare(t, r, from)
	if err != nil {
		t.Error(err)
	}
	return got
}

// eventuallySame repeats a request until both servers give the same answer. It is for answers
// that depend on the clock or on a controller.
func (p pair) eventuallySame(t testing.TB, r request, from source, status int) (got answer) {
	t.Helper()
	eventually(t, func() (err error) {
		if got, err = p.compare(t, r, from); err == nil && got.status != status {
			return fmt.Errorf("%s: got %s, want status %d", r, got, status)
		}
		return err
	})
	return got
}

func (p pair) compare(t testing.TB, r request, from source) (answer, error) {
	t.Helper()
	var want, got answer
	var both errgroup.Group
	both.Go(func() (err error) { want, err = p.direct.send(t.Context(), r); return err })
	both.Go(func() (err error) { got, err = p.gateway.send(t.Context(), r); return err })
	must(t, both.Wait())
	return got, answersDiffer(r, want, got, from)
}

// sameAtItsVersion requires the gateway's list to be, byte for byte, what
// kube-apiserver holds at the resourceVersion that the list claims.
func (p pair) sameAtItsVersion(t testing.TB, r request, from source) answer {
	t.Helper()
	got := p.gateway.do(t, r).expectStatus(t, http.StatusOK)
	pinned := r
	pinned.params = slices.DeleteFunc(slices.Clone(r.params), func(param string) bool {
		return strings.HasPrefix(param, "resourceVersion")
	})
	want := p.direct.do(t, pinned.with(version(got.body.listVersion()), exactly))
	if err := answersDiffer(r, want, got, from); err != nil {
		t.Error(err)
	}
	return got
}

// settle waits until both servers' caches of a resource hold a write to it.
// After that, a read at any version has one right answer.
func (p pair) settle(t testing.TB, path, resourceVersion string) {
	t.Helper()
	for _, f := range mirroredForms {
		r := listOf(path, version(resourceVersion), notOlderThan, "fieldSelector=metadata.name=absent").in(f)
		p.eventuallySame(t, r, fromMirror, http.StatusOK)
	}
}

// A streamPair is one watch, open on both servers.
type streamPair struct {
	request         request
	direct, gateway *stream
}

func (p pair) watch(t testing.TB, r request, from source) streamPair {
	t.Helper()
	return p.watchWith(t, (*endpoint).watch, r, from)
}

func (p pair) watchWith(t testing.TB, open opener, r request, from source) streamPair {
	t.Helper()
	s := streamPair{request: r, direct: open(p.direct, t, r), gateway: open(p.gateway, t, r)}
	if err := answersDiffer(r, s.direct.answer, s.gateway.answer, from); err != nil {
		t.Error(err)
	}
	return s
}

// expect requires the described events from both servers, with the same bytes. It returns the gateway's.
func (s streamPair) expect(t testing.TB, want ...string) []event {
	t.Helper()
	return s.sameEvents(t, s.direct.expect(t, want...), s.gateway.expect(t, want...))
}

// sameState requires one initial state from both servers, and closes the watches.
func (s streamPair) sameState(t testing.TB) []event {
	t.Helper()
	defer s.close()
	return s.sameEvents(t, s.direct.state(t), s.gateway.state(t))
}

func (s streamPair) expectEnd(t testing.TB) {
	t.Helper()
	s.direct.expectEnd(t)
	s.gateway.expectEnd(t)
}

func (s streamPair) close() {
	s.direct.close()
	s.gateway.close()
}

func (s streamPair) sameEvents(t testing.TB, want, got []event) []event {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("%s: the gateway sent %q, kube-apiserver %q", s.request, got, want)
	}
	for i := range want {
		if err := eventsDiffer(s.request, want[i], got[i]); err != nil {
			t.Errorf("%s: event %q: %v", s.request, got[i], err)
		}
	}
	return got
}

var comparedHeaders = []string{
	"Content-Type", "Warning", "Cache-Control", "Retry-After", "Location", "Etag", "Sec-WebSocket-Protocol",
}

func answersDiffer(r request, want, got answer, from source) error {
	if got.status != want.status {
		return fmt.Errorf("%s: the gateway answered %s\nkube-apiserver answered %s", r, got, want)
	}
	problems := []error{got.checkSource(from), documentsDiffer(r, want.body, got.body)}
	for _, name := range comparedHeaders {
		if g, w := got.header.Values(name), want.header.Values(name); !slices.Equal(g, w) {
			problems = append(problems, fmt.Errorf("%s is %q, kube-apiserver's is %q", name, g, w))
		}
	}
	if g, w := got.header.Values("Audit-Id"), want.header.Values("Audit-Id"); len(g) != len(w) {
		problems = append(problems, fmt.Errorf("Audit-Id is %q, kube-apiserver's is %q", g, w))
	}
	if err := errors.Join(problems...); err != nil {
		return fmt.Errorf("%s: %w", r, err)
	}
	return nil
}

func eventsDiffer(r request, want, got event) error {
	if bytes.Equal(want.object, got.object) {
		return bytesDiffer(want.frame, got.frame)
	}
	if want.kind == watch.Bookmark {
		return documentsDiffer(r, want.object.with(atVersion, got.object.get(atVersion)), got.object)
	}
	return documentsDiffer(r, want.object, got.object)
}

// serverRevision matches where an error tells how far the server's own cache has come.
var serverRevision = regexp.MustCompile(`current: \d+$|\(\d+\)$`)

// documentsDiffer compares the bytes of the two servers' answers. Fields on which two
// kube-apiservers could also disagree are first copied from the gateway's answer into
// kube-apiserver's. The gateway's bytes are never altered, except to sort the keys of a custom
// resource's metadata.
func documentsDiffer(r request, want, got document) error {
	switch {
	case want.get(atKind) == "Status":
		message := got.get(atMessage)
		if serverRevision.ReplaceAllString(message, "") == serverRevision.ReplaceAllString(want.get(atMessage), "") {
			want = want.with(atMessage, message)
		}
	case want.isList() || want.get(atKind) == "Table":
		want = want.with(want.atListVersion(), got.listVersion())
		if continuesAlike(want, got) {
			want = want.with(want.atContinue(), got.continueToken())
		}
	}
	if strings.Contains(r.path, customDomain) && strings.HasPrefix(want.get(atKind), "PartialObjectMetadata") {
		want, got = want.sorted(), got.sorted()
	}
	return bytesDiffer(want, got)
}

// continuesAlike reports whether the gateway's token names the same key as
// kube-apiserver's, at the resourceVersion of its own page.
func continuesAlike(want, got document) bool {
	wantKey, _, wantErr := storage.DecodeContinue(want.continueToken(), "/")
	gotKey, gotRevision, gotErr := storage.DecodeContinue(got.continueToken(), "/")
	return wantErr == nil && gotErr == nil && gotKey == wantKey && fmt.Sprint(gotRevision) == got.listVersion()
}

func bytesDiffer(want, got []byte) error {
	if bytes.Equal(want, got) {
		return nil
	}
	return fmt.Errorf("the bodies differ (-kube-apiserver +gateway):\n%.4000s", cmp.Diff(string(want), string(got)))
}
