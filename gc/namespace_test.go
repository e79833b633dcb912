package gc_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubefan/kubefan/gc"
	"github.com/kubefan/kubefan/internal/kube/catalog"
)

// manyEvents is enough for the collector to delete them as a collection.
const manyEvents = 12

// A space is a namespace that a test has to itself.
type space struct {
	t    *testing.T
	name string
}

func newSpace(t *testing.T, name string) space {
	_, err := admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	must(t, err)
	return space{t, name}
}

func (s space) addEvents(prefix string) {
	for i := range manyEvents {
		event := &corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(prefix, i)}, InvolvedObject: corev1.ObjectReference{Namespace: s.name}}
		_, err := admin.CoreV1().Events(s.name).Create(s.t.Context(), event, metav1.CreateOptions{})
		must(s.t, err)
	}
}

func (s space) events() int {
	list, err := admin.CoreV1().Events(s.name).List(s.t.Context(), metav1.ListOptions{})
	must(s.t, err)
	return len(list.Items)
}

func (s space) addClaim(name string, finalizers ...string) {
	_, err := admin.CoreV1().PersistentVolumeClaims(s.name).Create(s.t.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name, Finalizers: finalizers},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		},
	}, metav1.CreateOptions{})
	must(s.t, err)
}

func (s space) delete(policy metav1.DeletionPropagation) {
	must(s.t, admin.CoreV1().Namespaces().Delete(s.t.Context(), s.name, metav1.DeleteOptions{PropagationPolicy: &policy}))
}

func (s space) expectGone() {
	s.t.Helper()
	if namespace, err := admin.CoreV1().Namespaces().Get(s.t.Context(), s.name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		s.t.Fatalf("namespace %s gave %v with %v, want it gone", s.name, err, namespace.Status)
	}
}

// awaitConditions waits until the true conditions have exactly these reasons, and each message has
// the text that is given for its reason.
func (s space) awaitConditions(want map[string]string) {
	s.t.Helper()
	var got []corev1.NamespaceCondition
	if poll(s.t, func() bool {
		namespace, err := admin.CoreV1().Namespaces().Get(s.t.Context(), s.name, metav1.GetOptions{})
		must(s.t, err)
		got = namespace.Status.Conditions
		for _, condition := range got {
			text, wanted := want[condition.Reason]
			if wanted != (condition.Status == corev1.ConditionTrue) || !strings.Contains(condition.Message, text) {
				return false
			}
		}
		return len(got) == 5 && countTrue(got) == len(want)
	}) != nil {
		s.t.Fatalf("the conditions are %v, want %q", got, want)
	}
}

func countTrue(conditions []corev1.NamespaceCondition) (n int) {
	for _, condition := range conditions {
		if condition.Status == corev1.ConditionTrue {
			n++
		}
	}
	return n
}

// The role has no deletecollection, which the collector has to do without.
func TestNamespaceIsEmptiedInOrderAndSaysWhatHoldsIt(t *testing.T) {
	ctx, core, s := t.Context(), admin.CoreV1(), newSpace(t, "doomed")
	claims := core.PersistentVolumeClaims(s.name)
	_, err := core.Pods(s.name).Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "user"}, Spec: corev1.PodSpec{
		NodeName: "away", Containers: []corev1.Container{{Name: "main", Image: "none"}},
		Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "used"}}}},
	}}, metav1.CreateOptions{})
	must(t, err)
	s.addEvents("event")
	s.addClaim("held", finalizers["+hold"])
	for _, name := range []string{"used", "unused"} {
		s.addClaim(name)
		must(t, claims.Delete(ctx, name, metav1.DeleteOptions{}))
	}
	bystander := newWorld(t, "a", "far")
	s.delete(orphan)
	config, _ := accountWith(t, []rbacv1.PolicyRule{
		{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch", "patch", "delete"}},
		{APIGroups: []string{""}, Resources: []string{"namespaces/finalize"}, Verbs: []string{"update"}},
	})
	config.QPS = -1
	c := startCollector(t, config, gc.Options{DeleteNamespaces: true})

	t.Log("Everything waits for the pod, except a deleted claim that it does not use.")
	s.awaitConditions(map[string]string{"SomeResourcesRemain": "pods (1)"})
	_, usedErr := claims.Get(ctx, "used", metav1.GetOptions{})
	_, unusedErr := claims.Get(ctx, "unused", metav1.GetOptions{})
	if usedErr != nil || !apierrors.IsNotFound(unusedErr) || s.events() != manyEvents {
		t.Fatalf("the used claim gave %v and the unused one %v, and %d events are left", usedErr, unusedErr, s.events())
	}

	t.Log("Somebody else's finalizer stays, and is named.")
	must(t, core.Pods(s.name).Delete(ctx, "user", *metav1.NewDeleteOptions(0)))
	s.awaitConditions(map[string]string{"SomeResourcesRemain": ": persistentvolumeclaims (1)", "SomeFinalizersRemain": ": kubefan.io/hold (1)"})
	_, err = claims.Patch(ctx, "held", types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{})
	must(t, err)
	c.settle()
	s.expectGone()
	if n := s.events(); n > 0 {
		t.Errorf("%d events are left", n)
	}
	bystander.expect("a", "far")
}

// defineUnserved creates a kind's definition with no version served, and returns a function that
// deletes it and waits until it is gone.
func defineUnserved(t *testing.T, k kind) (remove func()) {
	definitions, name := objects.Resource(catalog.Definitions), k.resource().GroupResource().String()
	must(t, k.define(t.Context()))
	const patch = `[{"op": "replace", "path": "/spec/versions/0/served", "value": false}, {"op": "replace", "path": "/spec/versions/1/served", "value": false}]`
	_, err := definitions.Patch(t.Context(), name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	must(t, err)
	remove = sync.OnceFunc(func() {
		ctx := context.WithoutCancel(t.Context())
		must(t, definitions.Delete(ctx, name, metav1.DeleteOptions{}))
		must(t, wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
			_, err := definitions.Get(ctx, name, metav1.GetOptions{})
			return apierrors.IsNotFound(err), nil
		}))
	})
	t.Cleanup(remove)
	return remove
}

func TestOnlyNamespacedResourcesHoldANamespace(t *testing.T) {
	defineUnserved(t, relic)
	removeNamespaced := defineUnserved(t, passing)
	s, p := newSpace(t, "crowded"), newProxy()
	s.addEvents("event")
	s.addClaim("data")
	s.delete(background)
	p.Fail(func(r *http.Request) error {
		if strings.HasSuffix(r.URL.Path, "/crowded/secrets") {
			return errors.New("not now")
		}
		return nil
	})
	c := startCollector(t, p.config(), gc.Options{DeleteNamespaces: true})

	t.Log("What can be seen goes meanwhile, and many objects go with one request.")
	s.awaitConditions(map[string]string{"DiscoveryFailed": "passings", "ContentDeletionFailed": "secrets"})
	if left, requests := s.events(), p.count("DELETE", "/crowded/events"); left > 0 || requests != 1 {
		t.Errorf("%d events are left after %d deletes, want none after one", left, requests)
	}
	p.Fail(nil)
	removeNamespaced()
	c.settle()
	s.expectGone()
}

func TestLateDeleteOfACollectionSparesANewNamespaceOfThatName(t *testing.T) {
	s, p := newSpace(t, "reborn"), newProxy()
	s.addEvents("old")
	s.delete(background)
	release := p.Hold(func(r *http.Request) bool { return r.Method == http.MethodDelete && pathEndsIn("events")(r) })
	c := startCollector(t, p.config(), gc.Options{DeleteNamespaces: true})
	must(t, poll(t, func() bool { return p.count("DELETE", "/reborn/events") > 0 }))

	namespace, err := admin.CoreV1().Namespaces().Get(t.Context(), s.name, metav1.GetOptions{})
	must(t, err)
	namespace.Spec.Finalizers = nil
	_, err = admin.CoreV1().Namespaces().Finalize(t.Context(), namespace, metav1.UpdateOptions{})
	must(t, err)
	newSpace(t, s.name).addEvents("new")
	release()
	c.settle()
	if n := s.events(); n != manyEvents {
		t.Errorf("the new namespace has %d events, want its own %d", n, manyEvents)
	}
}
