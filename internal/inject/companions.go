package inject

import (
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	nodev1alpha1 "github.com/kubefan/kubefan/api/node/v1alpha1"
)

const companionLabel = "kubefan.io/injected"

// lifecycleAnnotations tell Helm, Argo CD and Flux when to apply an object and whether to delete it.
var lifecycleAnnotations = []string{
	"helm.sh/resource-policy", "argocd.argoproj.io/sync-wave", "argocd.argoproj.io/sync-options", "kustomize.toolkit.fluxcd.io/prune",
}

// A companion is an object that a workload needs once it is injected. No two workloads
// share one, since Helm lets an object belong to only one release.
type companion struct {
	comment string
	object  interface {
		runtime.Object
		metav1.Object
	}
}

// document encodes the companion of a workload. It has the workload's labels and lifecycle
// annotations, so that whatever applies, keeps or prunes the one does the same to the other.
func (c companion) document(w *workload) (*document, error) {
	c.object.SetLabels(labels.Merge(w.root.GetLabels(), labels.Set{companionLabel: "true"}))
	c.object.SetAnnotations(w.root.GetAnnotations(lifecycleAnnotations...))
	text, err := yaml.Marshal(c.object)
	apiVersion, kind := c.object.GetObjectKind().GroupVersionKind().ToAPIVersionAndKind()
	return &document{
		identity: identity{apiVersion, kind, c.object.GetNamespace(), c.object.GetName()},
		text:     "# " + c.comment + "\n" + string(text),
	}, err
}

// nodeViewRoleFor returns a ClusterRole and its binding. They let the workload read its own node's
// Pods and Node, but not the Secrets and other objects that those refer to.
func nodeViewRoleFor(w *workload, namespace string) []companion {
	meta := metav1.ObjectMeta{Name: strings.Join([]string{"kubefan-node-view", namespace, strings.ToLower(w.kind), w.baseName()}, ":")}
	apiVersion := rbacv1.SchemeGroupVersion.String()
	return []companion{
		{"Lets a pod read its own node's Pods and Node through kubefan, and nothing elsewhere.", &rbacv1.ClusterRole{
			TypeMeta:   metav1.TypeMeta{APIVersion: apiVersion, Kind: "ClusterRole"},
			ObjectMeta: meta,
			Rules:      []rbacv1.PolicyRule{{APIGroups: []string{nodev1alpha1.GroupName}, Resources: []string{"pods", "nodes"}, Verbs: []string{"get", "list", "watch"}}},
		}},
		{"The account is confined to its node once its other grants on pods and nodes are removed.", &rbacv1.ClusterRoleBinding{
			TypeMeta:   metav1.TypeMeta{APIVersion: apiVersion, Kind: "ClusterRoleBinding"},
			ObjectMeta: meta,
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: meta.Name},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: w.serviceAccount()}},
		}},
	}
}
