package reads

import (
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/kubefan/kubefan/internal/serve/wire"
	"github.com/kubefan/kubefan/internal/testkit/fake"
)

func TestViewShowsOnlyTheNodesObjectsAndForwardsNoReadOfThem(t *testing.T) {
	withGateway(t, func(_ *testing.T, x *fixture) {
		x.Put(fake.Pod("here", "n1", "a", "c"), fake.Pod("there", "n2", "b"))
		for target, want := range map[string]string{
			"/api/v1/pods": "list here",
			"/api/v1/pods?fieldSelector=spec.nodeName=n2": "list",
			"/api/v1/namespaces/default/pods/there":       "404",
			secrets + "?limit=1":                          "list a c",
			secrets + "/a":                                "object a",
			secrets + "/b":                                "404",
			secrets + "?fieldSelector=unknown=1":          "400",
			events:                                        passedOn,
		} {
			x.expect(target, want, x.inViewOf("n1"))
		}
		x.expect(secrets, "406", x.inViewOf("n1"), header("Accept", "application/yaml"))
	})
}

func TestWatchOfAViewFollowsThePodsAndHasNoBookmarks(t *testing.T) {
	withGateway(t, func(_ *testing.T, x *fixture) {
		x.Put(fake.Pod("p", "n1", "c"))
		w := x.watch(secrets+"?watch=true"+streaming, x.inViewOf("n1"))

		x.Put(fake.Pod("q", "n1", "a"))
		x.Delete(fake.Pod("p", "n1"))
		w.Leave()

		x.expectEvents(w, "ADDED c", "state ends", "ADDED a", "DELETED c", "closed")
	})
}

func TestPodsWatchOfItsViewEndsWithThePod(t *testing.T) {
	withGateway(t, func(_ *testing.T, x *fixture) {
		x.Put(fake.Pod("agent", "n1", "a"))
		x.SetToken("pod", fake.PodUser("agent", "n1"))
		x.AllowIf(func(a *authorizationv1.ResourceAttributes) bool { return a.Group == "node.kubefan.io" })
		asPod := []option{x.inViewOf("self"), header("Authorization", "Bearer pod")}
		w := x.watch(secrets+"?watch=true", asPod...)
		x.expectEvents(w, "ADDED a")

		namesake := fake.Pod("agent", "n1", "a")
		namesake.UID = "another"
		x.Delete(namesake)
		x.Put(namesake)

		x.expectEvents(w, "ERROR 403", "closed")
		x.expect(secrets, "403", asPod...)
	})
}

func TestGetInAViewIsProvenAtOnceByItsNameAndItsNodesPods(t *testing.T) {
	withGateway(t, func(t *testing.T, x *fixture) {
		x.Put(fake.Pod("p", "n1", "a"))
		x.expect(secrets+"/a", "object a", x.inViewOf("n1"))
		x.Stall(fake.IsFill)
		x.Put(fake.Secret("b"), fake.Pod("elsewhere", "n2", "a")) // which the mirrors never hear of
		start := time.Now()

		x.expect(secrets+"/a", "object a", x.inViewOf("n1"))

		if took := time.Since(start); took > 10*time.Millisecond {
			t.Errorf("it took %v", took)
		}
		x.Delete(fake.Pod("p", "n1"))
		x.expect(secrets+"/a", "503", x.inViewOf("n1"))
	})
}

func TestTableIsNotMistakenForTheChangeThatItIsMadeFrom(t *testing.T) {
	withGateway(t, func(t *testing.T, x *fixture) {
		answer := x.serve("/api/v1/pods?watch=true&resourceVersion=4", x.inViewOf("n1"), header("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1"))
		x.Put(fake.Pod("p", "n1"))
		synctest.Wait()

		events, _ := answer.Watch.Next(make([]wire.Event, 0, 1))

		if _, shared := answer.Format.RunOf(events[0]); shared {
			t.Error("a compressed stream would send the pod in place of its Table")
		}
	})
}
