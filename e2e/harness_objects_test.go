package e2e

import (
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var namesTaken atomic.Int64

func uniqueName(prefix string) string {
	return fmt.Sprintf("%s-%d", prefix, namesTaken.Add(1))
}

func newNamespace(t testing.TB) string {
	t.Helper()
	name := uniqueName("test")
	create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	return name
}

// corePath is the URL path of a core resource in one namespace.
func corePath(namespace, resource string) string {
	return "/api/v1/namespaces/" + namespace + "/" + resource
}

func configMap(namespace, name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

func pod(namespace, name, node string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "example"}}},
	}
}

// create writes the object to kube-apiserver and returns it as it was stored.
func create[T client.Object](t testing.TB, object T) T {
	t.Helper()
	must(t, admin.Create(t.Context(), object))
	return object
}

// patch applies a JSON merge patch and leaves the result in object.
func patch(t testing.TB, object client.Object, format string, args ...any) {
	t.Helper()
	must(t, admin.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
}

// touch gives the object a new resourceVersion, and returns it.
func touch(t testing.TB, object client.Object) string {
	t.Helper()
	patch(t, object, `{"metadata":{"annotations":{"touched":%q}}}`, uniqueName("touch"))
	return object.GetResourceVersion()
}

func remove(t testing.TB, object client.Object) {
	t.Helper()
	must(t, admin.Delete(t.Context(), object, client.GracePeriodSeconds(0)))
}

// revision is a resourceVersion as a number.
func revision(t testing.TB, resourceVersion string) int64 {
	t.Helper()
	n, err := strconv.ParseInt(resourceVersion, 10, 64)
	must(t, err)
	return n
}
