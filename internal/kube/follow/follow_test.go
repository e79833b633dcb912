package follow

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/sandbox"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A record is what a handler has been told about config maps.
type record struct {
	mu       sync.Mutex // guards the fields below
	objects  map[string]*corev1.ConfigMap
	starts   int
	heldThen []string // when it was started
}

// start follows a client until the test ends.
func start(t *testing.T, client Client[*corev1.ConfigMapList], fieldSelector string) *record {
	r := &record{objects: map[string]*corev1.ConfigMap{}}
	locked := func(do func()) {
		r.mu.Lock()
		defer r.mu.Unlock()
		do()
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		Run(klog.NewContext(t.Context(), logr.Discard()), client, fieldSelector, Handler[*corev1.ConfigMap]{
			Set:     func(o *corev1.ConfigMap) { locked(func() { r.objects[o.Name] = o }) },
			Delete:  func(name cache.ObjectName) { locked(func() { delete(r.objects, name.Name) }) },
			Started: func() { locked(func() { r.starts, r.heldThen = r.starts+1, r.describe() }) },
		})
	})
	return r
}

// describe returns the name of each object, followed by its "note".
func (r *record) describe() []string {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(r.objects)) {
		names = append(names, name+r.objects[name].Data["note"])
	}
	return names
}

func (r *record) names() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.describe()
}

func (r *record) wantStarts(t *testing.T, want int) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.starts != want {
		t.Errorf("started %d times, want %d", r.starts, want)
	}
}

// await waits until the record has started, once, and holds these objects.
func (r *record) await(t *testing.T, want ...string) {
	t.Helper()
	if err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.starts == 1 && slices.Equal(r.describe(), want), nil
	}); err != nil {
		r.wantStarts(t, 1)
		t.Fatalf("has %q, want %q", r.names(), want)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A namespace is one test's part of the sandbox.
type namespace struct {
	*sandbox.Sandbox
	t     *testing.T
	name  string
	admin kubernetes.Interface
}

func (n namespace) configMaps() Client[*corev1.ConfigMapList] {
	return n.admin.CoreV1().ConfigMaps(n.name)
}

func (n namespace) create(names ...string) {
	n.t.Helper()
	for _, name := range names {
		_, err := n.admin.CoreV1().ConfigMaps(n.name).Create(n.t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		check(n.t, err)
	}
}

func (n namespace) delete(name string) {
	n.t.Helper()
	check(n.t, n.admin.CoreV1().ConfigMaps(n.name).Delete(n.t.Context(), name, metav1.DeleteOptions{}))
}

// The subtests share one control plane, because each start costs seconds.
func TestOnARealServer(t *testing.T) {
	s, err := sandbox.Start(t.Context(), sandbox.Options{})
	check(t, err)
	t.Cleanup(func() { check(t, s.Stop()) })
	admin := kubernetes.NewForConfigOrDie(s.Admin())

	for _, test := range []struct {
		name, namespace string
		run             func(*testing.T, namespace)
	}{
		{"TellsOfWhatIsSelected", "selected", testTellsOfWhatIsSelected},
		{"ForbiddenCountsAsStarted", "forbidden", testForbiddenCountsAsStarted},
		{"ReturnsAfterARestartOnRestoredData", "restored", testReturnsAfterARestartOnRestoredData},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: test.namespace}}, metav1.CreateOptions{})
			check(t, err)
			test.run(t, namespace{s, t, test.namespace, admin})
		})
	}
}

func testTellsOfWhatIsSelected(t *testing.T, n namespace) {
	n.create("a", "b", "other")
	r := start(t, n.configMaps(), "metadata.name!=other,metadata.name!=another")
	r.await(t, "a", "b")
	if want := []string{"a", "b"}; !slices.Equal(r.heldThen, want) {
		t.Errorf("started with %q, want %q", r.heldThen, want)
	}

	n.create("another", "c")
	n.delete("b")
	changed := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Data: map[string]string{"note": ", changed"}}
	_, err := n.admin.CoreV1().ConfigMaps(n.name).Update(t.Context(), changed, metav1.UpdateOptions{})
	check(t, err)
	r.await(t, "a, changed", "c")
}

func testForbiddenCountsAsStarted(t *testing.T, n namespace) {
	n.create("a")
	config, err := n.CertificateUser("ann")
	check(t, err)
	r := start(t, kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(n.name), "")
	r.await(t)

	_, err = n.admin.RbacV1().RoleBindings(n.name).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "ann"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "ann"}},
	}, metav1.CreateOptions{})
	check(t, err)
	r.await(t, "a")
}

func testReturnsAfterARestartOnRestoredData(t *testing.T, n namespace) {
	n.create("deleted", "kept")
	backup, err := n.BackUpEtcd(t.Context())
	check(t, err)
	r := start(t, n.configMaps(), "")
	n.create("lost")
	n.delete("deleted")
	r.await(t, "kept", "lost")

	check(t, n.RestoreEtcd(t.Context(), backup))
	r.await(t, "deleted", "kept")
	n.create("new")
	r.await(t, "deleted", "kept", "new")
}
