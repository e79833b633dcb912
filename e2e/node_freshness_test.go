package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kubefan/kubefan/internal/serve/node"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// startLateNodeAPI runs a node API that hears of each change to a pod a second after its proofs do.
func (s site) startLateNodeAPI(t *testing.T, options node.Options) (*endpoint, *proxy.Proxy) {
	t.Helper()
	between := &proxy.Proxy{Rewrite: func(r *http.Request, frame []byte) []byte {
		if isWatch(r) && !asksForMetadata(r) && bytes.Contains(frame, []byte("late")) {
			time.Sleep(time.Second)
		}
		return frame
	}}
	upstream := s.kubelet(t)
	upstream.Wrap(between.Wrap)
	return s.startNodeAPI(t, upstream, options).as(t, cluster.Admin()), between
}

// asksForMetadata matches a node's comparisons and a gateway's probes.
func asksForMetadata(r *http.Request) bool {
	return strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata")
}

func TestConsistentReadOfANodeAPISeesEveryFinishedWrite(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	e, _ := s.startLateNodeAPI(t, node.Options{})
	pods := corePath(s.namespace, "pods")

	first := s.addPod(t, "late-1")
	e.do(t, getOf(pods+"/late-1")).expectStatus(t, http.StatusOK)

	written := touch(t, first)
	e.do(t, getOf(pods+"/late-1", version(written)).in(wholeProtobuf)).expectStatus(t, http.StatusOK)

	s.addPod(t, "late-2")
	e.watch(t, streamingListOf(pods)).expect(t, "ADDED late-1", "ADDED late-2", endOfState)

	remove(t, first)
	elsewhere := writeAnotherResource(t)
	a := e.do(t, listOf(pods, "limit=1")).expectStatus(t, http.StatusOK)
	a.body.expectNames(t, "late-2")
	if revision(t, a.body.listVersion()) < revision(t, elsewhere) || a.header.Get("Warning") != "" {
		t.Errorf("got %s with the warning %q, want a list at %s or later, and none", a, a.header.Get("Warning"), elsewhere)
	}

	s.addPod(t, "next")
	e.watch(t, watchOf(pods, version(a.body.listVersion()))).expect(t, "ADDED next")
}

func TestConsistentReadBehindAGatewaySeesAnOldSecretComeAndGo(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	upstream, link := proxy.StartLink(t, shared.configFor(s.kubelet(t)))
	e := s.startNodeAPI(t, upstream, node.Options{}).as(t, cluster.Admin())
	e.listed(t, listOf(allSecrets, anyVersion))
	link.Set(proxy.Condition{Delay: 300 * time.Millisecond})

	user := s.addPod(t, "user", "there")
	e.listed(t, listOf(allSecrets)).expectNames(t, "here", "there")
	remove(t, user)
	e.do(t, getOf(corePath(s.namespace, "secrets")+"/there")).expectStatus(t, http.StatusNotFound)
}

func TestCachedGetsOfANodeAPIProveOnlyAMiss(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.addPod(t, "known")
	e, between := s.startLateNodeAPI(t, node.Options{CachedGets: []string{"pods"}})
	pods := corePath(s.namespace, "pods")

	e.do(t, getOf(pods+"/known")).expectStatus(t, http.StatusOK)
	if got := between.Count(asksForMetadata); got != 0 {
		t.Errorf("a get of a known pod took %d comparisons, want none", got)
	}

	s.addPod(t, "late")
	e.do(t, getOf(pods+"/late")).expectStatus(t, http.StatusOK)
}

func TestNodeAPIThatIsCutOffSaysHowOldItsAnswerIs(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	upstream, link := proxy.StartLink(t, shared.configFor(s.kubelet(t)))
	e := s.startNodeAPI(t, upstream, node.Options{}).as(t, cluster.Admin())
	reads := []request{listOf(allPods), listOf(allSecrets), getOf(corePath(s.namespace, "secrets") + "/here")}
	expectWarnings := func(want *regexp.Regexp) {
		t.Helper()
		for i, a := range e.doAtOnce(t, reads...) {
			if got := a.expectStatus(t, http.StatusOK).header.Get("Warning"); !want.MatchString(got) {
				t.Errorf("%s: the warning is %q, want %s", reads[i], got, want)
			}
		}
	}
	expectWarnings(regexp.MustCompile(`^$`))

	link.Set(proxy.Condition{Cut: true})
	time.Sleep(pastDecisionAge)
	expectWarnings(regexp.MustCompile(`^299 - ".*cut off.* [1-9]\w*s ago"$`))

	s.addPod(t, "meanwhile", "there")
	link.Heal()
	eventually(t, func() error {
		a := e.do(t, listOf(allSecrets))
		if a.status != http.StatusOK || a.header.Get("Warning") != "" {
			return fmt.Errorf("still cut off: %s", a)
		}
		a.body.expectNames(t, "here", "there")
		return nil
	})
}
