package reads

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/property"
)

func TestWatchOfAShareFollowsTheGrantsAndDeletesOnlyWhatLeavesIt(t *testing.T) {
	bothPaths(t, func(_ *testing.T, n *tenancy, path string) {
		n.put(path, "a/x", "a/y", "b/x", "b/y", "c/x")
		f := n.follow(path, n.mine)
		f.expect("", "")

		n.grant("a/", "b/y")
		f.expect("a/x a/y b/y", "")
		n.grant("/")
		f.expect("a/x a/y b/x b/y c/x", "")
		n.set("a/", false)
		n.grant("/x")
		f.expect("a/x a/y b/x b/y c/x", "")
		n.set("/", false)
		f.expect("a/x b/x b/y c/x", "a/y")
		n.set("/x", false)
		f.expect("b/y", "a/x b/x c/x")
	})
}

func TestRevokedObjectIsDeletedAsTheCallerLastSawIt(t *testing.T) {
	bothPaths(t, func(t *testing.T, n *tenancy, path string) {
		seen := n.put(path, "a/x")
		n.grant("a/")
		f := n.follow(path, n.mine)

		n.set("a/", false)
		n.put(path, "a/x", "a/y")

		if f.expect("", "a/x"); f.rv != fmt.Sprint(seen) {
			t.Errorf("the deletion is of the version %s, want %d", f.rv, seen)
		}
	})
}

func TestWatchThatTimesOutIsContinuedOnlyByItsOwnClient(t *testing.T) {
	bothPaths(t, func(_ *testing.T, n *tenancy, path string) {
		n.grant("a/", "b/")
		n.put(path, "c/x", "b/x", "a/x") // so that the resourceVersion of the view is also that of an object in it
		f := n.follow(path, n.mine)
		f.read(time.Minute)

		fake.Pass(20 * time.Second)
		n.expectEvents(f.watch, "BOOKMARK "+f.rv, "closed")
		f.watch.Stop()
		n.set("a/", false)
		n.grant("c/")
		elsewhere := func(r *Request) { r.RemoteAddr = "192.0.2.2:1" }
		n.expectEvents(n.watch(path+"?watch=true&resourceVersion="+f.rv, n.mine, elsewhere), "ERROR 410", "closed")

		f.resume()
		f.expect("b/x c/x", "a/x")
	})
}

func TestStreamingListOfAShareHasNoChangeBeforeItsStateEnds(t *testing.T) {
	bothPaths(t, func(t *testing.T, n *tenancy, path string) {
		n.grant("a/", "b/")
		n.put(path, "a/x", "b/x")
		w := n.watch(path+"?watch=true"+streaming, n.mine)
		n.put(path, "a/x", "b/x")

		got := next(w, 100)

		if want := []string{"ADDED x", "ADDED x", "state ends", "MODIFIED x", "MODIFIED x"}; !slices.Equal(got, want) {
			t.Errorf("the watch gave %q, want %q", got, want)
		}
	})
}

func TestObjectInTwoPiecesLosesNoChangeWhenEitherLeaves(t *testing.T) {
	for _, leaving := range []string{"/x", "a/"} {
		bothPaths(t, func(t *testing.T, n *tenancy, path string) {
			n.put(path, "a/x")
			n.grant("/", "a/", "/x")
			f := n.follow(path, n.mine)
			n.set("/", false)
			f.expect("a/x", "")

			n.set(leaving, false)
			rv := n.put(path, "a/x")

			if f.expect("a/x", ""); f.held["a/x"] != fmt.Sprint(rv) {
				t.Errorf("once %s has left it holds %v, want the version %d", leaving, f.held, rv)
			}
		})
	}
}

func TestRevocationBetweenPagesDoesNotShortenAList(t *testing.T) {
	withTenancy(t, func(_ *testing.T, n *tenancy) {
		n.put(allSecrets, "a/x", "a/y", "b/x")
		n.grant("/", "b/")
		token := n.expect(allSecrets+"?limit=2", "list x y", n.mine).List.Meta.Continue

		n.set("/", false)

		n.expect(allSecrets+"?limit=2&continue="+token, "410", n.mine)
	})
}

func TestChangeThatAStreamingListHeldBackDoesNotFollowADeletion(t *testing.T) {
	withTenancy(t, func(_ *testing.T, n *tenancy) {
		n.grant("a/", "b/")
		n.label("a", "t")
		n.label("b", "t")
		n.put(allSecrets, "a/x", "b/y")
		w := n.watch(allSecrets+"?watch=true"+streaming, n.inView("namespaces/team=t"))
		n.put(allSecrets, "a/x", "b/y")

		n.label(map[string]string{"ADDED x": "a", "ADDED y": "b"}[next(w, 1)[0]], "other")

		n.expectEvents(w, "ERROR 410", "closed")
	})
}

func TestWatchThatCannotFollowAGrantEnds(t *testing.T) {
	withTenancy(t, func(_ *testing.T, n *tenancy) {
		w := n.watch(allEvents+"?watch=true", n.mine)
		for others, size := n.memory.NewClaim(func() {}), int64(1<<28); size > 1<<10; {
			if others.Take(size) != nil {
				size /= 2
			}
		}

		n.grant("a/")
		fake.Pass(2 * updatePatience)

		n.expectEvents(w, "ERROR 429", "closed")
	})
}

func TestListOfASharePastTheBudgetComesFromAMirrorIfItCannotBeForwarded(t *testing.T) {
	withBudget(t, 1, func(_ *testing.T, x *fixture) {
		n := newTenancy(x)
		n.grant("a/", "b/")
		n.put(allSecrets, "a/x", "b/y")
		n.expect(allSecrets, "list x y", n.mine)
		n.WriteElsewhere()
		defer n.Refuse(func(r *http.Request) bool { return !fake.IsOwn(r) }, apierrors.NewTooManyRequests("busy", 1))()

		n.expect(allSecrets, "list x y", n.mine)
	})
}

func TestShareIsCompleteOrAnError(t *testing.T) {
	withTenancy(t, func(t *testing.T, n *tenancy) {
		n.grant("a/", "b/")
		n.put(allSecrets, "a/x", "b/y")
		n.expect(allSecrets+"?fieldSelector=metadata.name=y", "list y", n.mine)
		n.expect(allSecrets+"?labelSelector=a+in", "400", n.mine)
		n.expect(allSecrets+"?continue=!", "400", n.mine)
		n.expect(allSecrets+"?resourceVersion=5&resourceVersionMatch=Exact", "410", n.mine)

		n.SetAuthorizer(func(spec authorizationv1.SubjectAccessReviewSpec) authorizationv1.SubjectAccessReviewStatus {
			if spec.ResourceAttributes.Namespace == "b" {
				return authorizationv1.SubjectAccessReviewStatus{EvaluationError: "cannot ask about hidden-name"}
			}
			return authorizationv1.SubjectAccessReviewStatus{Allowed: spec.ResourceAttributes.Namespace == "a"}
		})
		if failure := n.expect(allEvents, "503", n.mine).Failure; strings.Contains(failure.Error(), "hidden-name") {
			t.Errorf("the error has the authorizer's words: %v", failure)
		}
	})
}

func TestListOfAShareIsProvenByOneComparison(t *testing.T) {
	withTenancy(t, func(t *testing.T, n *tenancy) {
		for i := range 100 {
			n.grant(fmt.Sprintf("n%d/", i))
		}
		n.expect(allSecrets, "list", n.mine)
		isList := func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/secrets") }
		for i := range 1000 {
			n.put(allSecrets, fmt.Sprint("other/", i))
		}
		n.WriteElsewhere()

		for _, want := range []int{2, 1} { // a barrier, and a comparison unless the last one still stands
			lists, reviews := n.Count(isList), n.Count(fake.IsAccessReview)
			n.expect(allSecrets, "list", n.mine, func(r *Request) { r.Arrived = r.Arrived.Add(-time.Microsecond) })
			if lists, reviews = n.Count(isList)-lists, n.Count(fake.IsAccessReview)-reviews; lists != want || reviews != 1 {
				t.Errorf("a list with its leases held cost %d lists and %d reviews, want %d and 1", lists, reviews, want)
			}
		}
	})
}

func TestFollowerHoldsExactlyWhatItsCallerMayRead(t *testing.T) {
	namespaces, names := rapid.SampledFrom([]string{"a", "b", "c"}), rapid.SampledFrom([]string{"x", "y", "z"})
	property.Check(t, func(r *rapid.T) {
		type step struct {
			action                 int
			namespace, name, piece string
			on                     bool
		}
		path, selects := rapid.SampledFrom([]string{allSecrets, allEvents}).Draw(r, "path"), rapid.Bool().Draw(r, "selects")
		steps := rapid.SliceOfN(rapid.Custom(func(r *rapid.T) step {
			piece := rapid.SampledFrom([]string{"/", "/x", "a/", "a/x", "a/y", "b/", "b/x", "c/"}).Draw(r, "piece")
			return step{rapid.IntRange(0, 6).Draw(r, "action"), namespaces.Draw(r, "namespace"), names.Draw(r, "name"), piece, rapid.Bool().Draw(r, "on")}
		}), 10, 40).Draw(r, "steps")

		var held, want map[string]string
		var lists int
		withTenancy(t, func(_ *testing.T, n *tenancy) {
			in, teams := n.mine, map[string]bool{}
			if want = map[string]string{}; selects {
				in = n.inView("namespaces/team=true")
			}
			f := n.follow(path, in)
			for _, s := range steps {
				switch key := s.namespace + "/" + s.name; s.action {
				case 0, 1:
					n.set(s.piece, s.on || s.action == 1)
				case 2, 3:
					if want[key] != "" && s.on {
						n.Delete(objectAt(path, key))
						delete(want, key)
					} else {
						want[key] = fmt.Sprint(n.put(path, key))
					}
				case 4:
					teams[s.namespace] = s.on
					n.label(s.namespace, fmt.Sprint(s.on))
				case 5:
					f.read(200 * time.Millisecond)
				default:
					f.read(7 * time.Second)
				}
			}
			f.read(3 * time.Second)
			maps.DeleteFunc(want, func(key, _ string) bool {
				namespace, name, _ := strings.Cut(key, "/")
				return selects && !teams[namespace] || !(view.Piece{Namespace: namespace, Name: name}).IsWithin(n.granted.Has)
			})
			held, lists = f.held, f.lists
		})
		if !maps.Equal(held, want) || lists != 1 {
			r.Fatalf("after %d lists it holds %v, want %v after one", lists, held, want)
		}
	})
}
