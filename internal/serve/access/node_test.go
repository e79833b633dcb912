package access

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/testkit/fake"
)

// watchAsNode has the Node authorizer, which gives no reason, allow a watch of one Secret.
func (x *fixture) watchAsNode(node, secret string) *Lease {
	x.t.Helper()
	x.SetToken(node, fake.User("system:node:"+node, "system:nodes"))
	x.Allow("")
	return x.hold(get(node, "/api/v1/namespaces/a/secrets?watch=true&fieldSelector=metadata.name="+secret))
}

func TestLostReferenceEndsOnlyThatNodesWatchOfThatObject(t *testing.T) {
	for name, lose := range map[string]func(*Controller){
		"seen": func(c *Controller) { c.Lose("n1", corev1.Resource("secrets"), "a", "lost") },
		"found when the graph was built": func(c *Controller) {
			c.LoseUnless(func(node string, _ schema.GroupResource, _, name string) bool { return node != "n1" || name != "lost" })
		},
	} {
		t.Run(name, func(t *testing.T) {
			withController(t, func(_ *testing.T, x *fixture) {
				lost, otherSecret, otherNode := x.watchAsNode("n1", "lost"), x.watchAsNode("n1", "kept"), x.watchAsNode("n2", "lost")

				x.Deny()
				lose(x.c)
				fake.Pass(0)

				x.expectHolder(lost, "Forbidden")
				x.expectHolder(otherSecret, everything)
				x.expectHolder(otherNode, everything)
			})
		})
	}
}

func TestNodeAuthorizerThatLagsIsBelievedOnlyASecondAtATime(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		open := x.watchAsNode("n1", "lost")
		x.c.Lose("n1", corev1.Resource("secrets"), "a", "lost")
		fake.Pass(6 * time.Second)
		x.expectHolder(open, nothing)
		open.Renew()
		fake.Pass(0)
		x.expectHolder(open, everything)

		x.Deny()
		fake.Pass(time.Second)
		open.Renew()
		fake.Pass(0)
		x.expectHolder(open, "Forbidden")
	})
}

func TestGraphIsAskedForOnlyOnceANodeReadsByName(t *testing.T) {
	withController(t, func(t *testing.T, x *fixture) {
		x.hold(get("alice", "/api/v1/namespaces/a/secrets/s"))
		if wakeup.Happened(x.c.NodeGrants()) {
			t.Error("a user's lease counts as a node's")
		}
		x.watchAsNode("n1", "s")
		if !wakeup.Happened(x.c.NodeGrants()) {
			t.Error("a node's lease was not reported")
		}
	})
}

// A namedGraph gives every node the objects whose names it has.
type namedGraph map[string]bool

func (g namedGraph) Refers(_ context.Context, _ string, _ schema.GroupResource, _, name string) (time.Time, bool) {
	return time.Now(), g[name]
}

func TestNodeNeedsNoReviewOfWhatItsPodsReferToOnceItHasHadOne(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		graph := namedGraph{"first": true, "second": true, "third": true}
		x.c.UseGraph(graph)
		x.watchAsNode("n1", "first")
		second := x.watchAsNode("n1", "second")
		x.expectReviews(1, 1)

		x.Deny()
		x.SetToken("n2", fake.User("system:node:n2", "system:nodes"))
		const byName = "/api/v1/namespaces/a/secrets?watch=true&fieldSelector=metadata.name="
		x.expect(get("n1", byName+"unmounted"), http.StatusForbidden)
		x.expect(get("n2", byName+"second"), http.StatusForbidden)
		x.expect(get("n1", "/api/v1/namespaces/a/secrets/second"), http.StatusForbidden)

		delete(graph, "second")
		x.c.Lose("n1", corev1.Resource("secrets"), "a", "second")
		fake.Pass(0)
		x.expectHolder(second, "Forbidden")

		x.expect(get("n1", byName+"third"), http.StatusOK)
		fake.Pass(reauthorizeAfter / 2)
		x.expect(get("n1", byName+"third"), http.StatusForbidden)
	})
}

func TestWatchesThatANodeOpensAtOnceNeedOneReview(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		graph := namedGraph{"a": true, "b": true, "c": true, "d": true}
		x.c.UseGraph(graph)
		x.SetToken("n1", fake.User("system:node:n1", "system:nodes"))
		x.Allow("")
		time.AfterFunc(10*time.Millisecond, x.Hold(fake.IsAccessReview))
		var watches sync.WaitGroup
		for name := range graph {
			watches.Go(func() {
				x.expect(get("n1", "/api/v1/namespaces/a/secrets?watch=true&fieldSelector=metadata.name="+name), http.StatusOK)
			})
		}
		watches.Wait()
		x.expectReviews(1, 1)
	})
}

func TestGraphStandsInOnlyForTheNodeAuthorizerAlone(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*fake.Server, *Options)
		reason  string
	}{
		"there is a webhook":       {withWebhook, ""},
		"the first was by binding": {func(*fake.Server, *Options) {}, fake.ByBinding("readers")},
	} {
		t.Run(name, func(t *testing.T) {
			withController(t, func(_ *testing.T, x *fixture) {
				x.c.UseGraph(namedGraph{"first": true, "second": true})
				x.SetToken("n1", fake.User("system:node:n1", "system:nodes", "dev"))
				x.Allow(test.reason)
				x.expect(get("n1", "/api/v1/namespaces/a/secrets/first"), http.StatusOK)
				x.Deny()
				x.expect(get("n1", "/api/v1/namespaces/a/secrets/second"), http.StatusForbidden)
			}, test.prepare)
		})
	}
}
