package reads

import (
	"fmt"
	"maps"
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

	"github.com/kubefan/kubefan/internal/kube/viewpath"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
	"github.com/kubefan/kubefan/internal/testkit/fake"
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
