package inject

import (
	"crypto/sha256"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	nodev1alpha1 "github.com/kubefan/kubefan/api/node/v1alpha1"
)

const (
	bundleSuffix   = "-kubefan-ca"
	companionLabel = "kubefan.io/injected"
	// Argo CD waits for one wave to be healthy before it applies the next, so a companion must be
	// in its workload's wave.
	syncWaveAnnotation = "argocd.argoproj.io/sync-wave"
)

// A companion is an object that a workload needs once it is injected. No two workloads
// share one, since Helm lets an object belong to only one release.
type companion struct {
	comment string
	object  interface {
		runtime.Object
		metav1.Object
	}
}

// document labels the companion of a workload and encodes it.
func (c companion) document(w *workload) (*document, error) {
	c.object.SetLabels(map[string]string{companionLabel: "true"})
	if wave := annotation(w.root, syncWaveAnnotation); wave != "" {
		c.object.SetAnnotations(map[string]string{syncWaveAnnotation: wave})
	}
	text, err := yaml.Marshal(c.object)
	apiVersion, kind := c.object.GetObjectKind().GroupVersionKind().ToAPIVersionAndKind()
	return &document{
		identity: identity{apiVersion, kind, c.object.GetNamespace(), c.object.GetName()},
		text:     "# " + c.comment + "\n" + string(text),
	}, err
}

// bundleFor returns the ConfigMap with the CAs. If the workload names no namespace it names none
// either, so that both are applied to the same one.
func bundleFor(w *workload, bundle string) companion {
	return companion{"The CAs of the kubefan gateway and of the cluster.", &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: bundleName(w)},
		Data:       map[string]string{caKey: bundle},
	}}
}

// bundleName shortens a name that would be too long, and then adds a digest to keep it unique.
func bundleName(w *workload) string {
	name := w.baseName() + "-" + strings.ToLower(w.kind)
	if room := validation.DNS1123SubdomainMaxLength - len(bundleSuffix); len(name) > room {
		digest := fmt.Sprintf("%.4x", sha256.Sum256([]byte(name)))
		name = name[:room-len(digest)] + digest
	}
	return name + bundleSuffix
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
