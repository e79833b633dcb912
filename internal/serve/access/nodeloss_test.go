package access

import (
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
