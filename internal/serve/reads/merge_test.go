package reads

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/kube/viewpath"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/property"
)

const (
	allSecrets = "/api/v1/secrets"
	allEvents  = "/api/v1/events"
)

// A tenancy is a fixture whose authorizer allows alice exactly what her bindings say.
type tenancy struct {
	*fixture
	mine option

	mu      sync.Mutex
	granted sets.Set[view.Piece]
}

func withTenancy(t *testing.T, test func(*testing.T, *tenancy)) {
	t.Helper()
	withGateway(t, func(t *testing.T, x *fixture) { test(t, newTenancy(x)) })
}

func newTenancy(x *fixture) *tenancy {
	n := &tenancy{fixture: x, mine: x.inView(viewpath.Mine), granted: sets.New[view.Piece]()}
	x.SetAuthorizer(func(spec authorizationv1.SubjectAccessReviewSpec) (status authorizationv1.SubjectAccessReviewStatus) {
		n.mu.Lock()
		defer n.mu.Unlock()
		a := spec.ResourceAttributes
		if a.Resource == "namespaces" {
			return authorizationv1.SubjectAccessReviewStatus{Allowed: a.Verb != "get"}
		}
		for _, p := range (view.Piece{Namespace: a.Namespace, Name: a.Name}).Around() {
			if n.granted.Has(p) {
				return authorizationv1.SubjectAccessReviewStatus{Allowed: true, Reason: fmt.Sprintf("RBAC: allowed by Binding %q", strings.TrimSuffix("for-"+p.Name+"/"+p.Namespace, "/"))}
			}
		}
		return status
	})
	for _, name := range []string{"", "x", "y"} {
		x.Put(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "for-" + name}, Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{""}, Resources: []string{"secrets", "events"}, Verbs: []string{"list", "watch"}, ResourceNames: strings.Fields(name),
		}}})
	}
	for _, name := range []string{"a", "b", "c"} {
		x.Delete(fake.Secret(name))
		n.label(name, "")
	}
	fake.Pass(time.Second)
	return n
}

func (n *tenancy) label(namespace, team string) {
	n.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: map[string]string{"team": team}}})
}

// set grants or revokes a piece, which is written "namespace/name".
func (n *tenancy) set(piece string, granted bool) {
	namespace, name, _ := strings.Cut(piece, "/")
	meta, role := metav1.ObjectMeta{Namespace: namespace, Name: "for-" + name}, rbacv1.RoleRef{Kind: "ClusterRole", Name: "for-" + name}
	alice := []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "alice"}}
	var binding fake.Object = &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: role, Subjects: alice}
	if namespace == "" {
		binding = &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: role, Subjects: alice}
	}
	n.mu.Lock()
	p := view.Piece{Namespace: namespace, Name: name}
	had := n.granted.Has(p)
	if n.granted.Delete(p); granted {
		n.granted.Insert(p)
	}
	n.mu.Unlock()
	if granted {
		n.Put(binding)
	} else if had {
		n.Delete(binding)
	}
	synctest.Wait()
}

func (n *tenancy) grant(pieces ...string) {
	for _, p := range pieces {
		n.set(p, true)
	}
}

// objectAt returns a Secret or an Event, for the path of the list of all of them.
func objectAt(path, key string) fake.Object {
	var meta metav1.ObjectMeta
	if meta.Namespace, meta.Name, _ = strings.Cut(key, "/"); path == allEvents {
		return &corev1.Event{ObjectMeta: meta}
	}
	return &corev1.Secret{ObjectMeta: meta}
}

func (n *tenancy) put(path string, keys ...string) (revision uint64) {
	for _, key := range keys {
		revision = n.Put(objectAt(path, key))
	}
	return revision
}

// bothPaths runs a test on a resource that is mirrored, and on one that is not.
func bothPaths(t *testing.T, test func(*testing.T, *tenancy, string)) {
	for _, path := range []string{allSecrets, allEvents} {
		t.Run(path, func(t *testing.T) { withTenancy(t, func(t *testing.T, n *tenancy) { test(t, n, path) }) })
	}
}

// A follower is what an informer would hold of a view.
type follower struct {
	*tenancy
	path    string
	in      option
	watch   *Watch
	held    map[string]string // resourceVersions by key
	rv      string
	lists   int
	deleted []string // keys, since they were last looked at
}

func (n *tenancy) follow(path string, in option) *follower {
	f := &follower{tenancy: n, path: path, in: in}
	f.t.Cleanup(func() { f.watch.Stop() })
	f.list()
	return f
}

func (f *follower) open(params string) *Answer {
	f.t.Helper()
	answer := f.d.Serve(f.request(f.path+"?"+params, f.in))
	f.must(answer.Failure)
	return answer
}

func (f *follower) list() {
	f.held, f.lists = map[string]string{}, f.lists+1
	for token := ""; ; {
		list := f.open("limit=2&continue=" + token).List
		for _, o := range list.Items {
			if f.held[o.Key] != "" {
				f.t.Errorf("a list has %s twice", o.Key)
			}
			f.held[o.Key] = fmt.Sprint(o.RV)
		}
		if list.Release(); list.Meta.Continue == "" {
			f.rv = list.Meta.ResourceVersion
			break
		}
		token = list.Meta.Continue
	}
	f.resume()
}

func (f *follower) resume() {
	f.watch = f.open("watch=true&allowWatchBookmarks=true&timeoutSeconds=20&resourceVersion=" + f.rv).Watch
}

// read takes events for a while, and opens another watch whenever one ends.
func (f *follower) read(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); fake.Pass(100 * time.Millisecond) {
		events, open := f.watch.Next(make([]wire.Event, 0, 100))
		var failed bool
		for _, e := range events {
			if failed = e.Type == watch.Error; !failed {
				f.apply(e)
			}
		}
		if open {
			continue
		}
		if f.watch.Stop(); failed {
			f.list()
		} else {
			f.resume()
		}
	}
}

func (f *follower) apply(e wire.Event) {
	metadata, err := wire.JSON.ReadMetadata(e.Object)
	f.must(err)
	key := wire.Key(metadata.Namespace, metadata.Name)
	if f.rv = metadata.ResourceVersion; e.Type == watch.Bookmark {
		return
	}
	if _, has := f.held[key]; has == (e.Type == watch.Added) {
		f.t.Errorf("got %s %s while holding %v", e.Type, key, f.held)
	}
	if f.held[key] = f.rv; e.Type == watch.Deleted {
		delete(f.held, key)
		f.deleted = append(f.deleted, key)
	}
}

// expect waits a moment, and checks which objects are held and which were deleted meanwhile.
func (f *follower) expect(held, deleted string) {
	f.t.Helper()
	f.read(2 * time.Second)
	slices.Sort(f.deleted)
	if got := strings.Join(slices.Sorted(maps.Keys(f.held)), " "); got != held || strings.Join(f.deleted, " ") != deleted || f.lists != 1 {
		f.t.Errorf("after %d lists it holds %q and lost %q, want %q and %q after one", f.lists, got, f.deleted, held, deleted)
	}
	f.deleted = nil
}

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
