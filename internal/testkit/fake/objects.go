package fake

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
)

// Discovery returns the resources that a Server has, as catalog.Fixed takes them.
func Discovery() map[schema.GroupVersion][]metav1.APIResource {
	const namespaced, clusterScoped = true, false
	resources := func(namespaced bool, kinds ...string) (list []metav1.APIResource) {
		for _, kind := range kinds {
			list = append(list, metav1.APIResource{Name: strings.ToLower(kind) + "s", Kind: kind, Namespaced: namespaced, Verbs: []string{"get", "list", "watch"}})
		}
		return list
	}
	return map[schema.GroupVersion][]metav1.APIResource{
		corev1.SchemeGroupVersion:     append(resources(namespaced, "Secret", "ConfigMap", "Pod", "ServiceAccount", "Event"), resources(clusterScoped, "Namespace", "Node", "PersistentVolume")...),
		rbacv1.SchemeGroupVersion:     append(resources(namespaced, "Role", "RoleBinding"), resources(clusterScoped, "ClusterRole", "ClusterRoleBinding")...),
		resourcev1.SchemeGroupVersion: resources(clusterScoped, "ResourceSlice"),
	}
}

// An Object is a pointer to an object of a resource in Discovery.
type Object interface {
	runtime.Object
	metav1.Object
}

// Meta returns the metadata of an object in the namespace default. Its UID is "uid-" and its name.
func Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, UID: types.UID("uid-" + name)}
}

// Secret returns an empty Secret.
func Secret(name string) *corev1.Secret { return &corev1.Secret{ObjectMeta: Meta(name)} }

// Pod returns a pod on a node, which mounts some Secrets.
func Pod(name, node string, secrets ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: Meta(name), Spec: corev1.PodSpec{NodeName: node}}
	for _, secret := range secrets {
		source := corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: secret, VolumeSource: source})
	}
	return pod
}

// A change has no before for a creation, and no after for a deletion. Its kind is empty for a
// write to a resource that nobody reads.
type change struct {
	kind          string
	before, after Object
	unreported    bool // no watch hears of it
}

// Put creates or replaces objects, one revision each, and returns the last revision.
func (s *Server) Put(objects ...Object) (revision uint64) {
	for _, o := range objects {
		revision = s.write(o, func(*change) {})
	}
	return revision
}

// Delete removes the object with the same kind and name, and returns that revision.
func (s *Server) Delete(o Object) uint64 { return s.write(o, func(c *change) { c.after = nil }) }

// PutUnreported is Put with no event for any watch, as if the watch cache had lost it.
func (s *Server) PutUnreported(o Object) { s.write(o, func(c *change) { c.unreported = true }) }

// WriteElsewhere raises the revision with no event for any watch, and returns it.
func (s *Server) WriteElsewhere() uint64 {
	return s.write(Secret(""), func(c *change) { *c = change{} })
}

// Compact makes every revision but the present one unreadable.
func (s *Server) Compact() { s.edit(func() { s.compacted = len(s.history) }) }

// Restore goes back to a revision, as a restore of etcd does. Open watches notice nothing.
func (s *Server) Restore(revision uint64) { s.edit(func() { s.history = s.history[:revision] }) }

func (s *Server) write(o Object, adjust func(*change)) (revision uint64) {
	kinds, _, err := scheme.Scheme.ObjectKinds(o)
	if err != nil {
		s.t.Fatal(err)
	}
	s.edit(func() {
		o = atRevision(o, len(s.history)+1)
		o.GetObjectKind().SetGroupVersionKind(kinds[0])
		c := change{kind: kinds[0].Kind, before: s.stateAt(kinds[0].Kind, len(s.history))[keyOf(o)], after: o}
		adjust(&c)
		s.history = append(s.history, c)
		revision = uint64(len(s.history))
	})
	return revision
}

// atRevision returns a copy of an object with another resourceVersion.
func atRevision(o Object, revision int) Object {
	o = o.DeepCopyObject().(Object)
	o.SetResourceVersion(strconv.Itoa(revision))
	return o
}

func keyOf(o Object) string { return o.GetNamespace() + "/" + o.GetName() }

func (s *Server) stateAt(kind string, revision int) map[string]Object {
	state := map[string]Object{}
	for _, c := range s.history[:revision] {
		switch {
		case c.kind != kind:
		case c.after != nil:
			state[keyOf(c.after)] = c.after
		case c.before != nil:
			delete(state, keyOf(c.before))
		}
	}
	return state
}

// selected returns the objects that a query selects at a revision, in the order of their keys.
func (s *Server) selected(q *query, revision int) (objects []Object) {
	state := s.stateAt(q.kind.Kind, revision)
	for _, key := range slices.Sorted(maps.Keys(state)) {
		if q.matches(state[key]) {
			objects = append(objects, state[key])
		}
	}
	return objects
}
